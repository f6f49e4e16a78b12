"""Text in and out of a model. Needs the `text` extra, which tokenizes and downloads."""

from ._text_model import TextModel

__all__ = ["TextModel"]
