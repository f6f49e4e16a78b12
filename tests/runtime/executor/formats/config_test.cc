// config.json as it is really written, and the limits on all JSON.

#include "runtime/executor/formats/config.h"

#include <cmath>

#include "tests/support/refusal.h"
#include "tests/support/scratch_folder.h"

namespace fusenorm::io {
namespace {

using testing::ElementsAre;

Config Parse(std::string_view text) { return Config::Parse(text, "config.json"); }

TEST(Config, NumbersMayBeSpelledEitherWay) {
  const Config config = Parse(R"({"theta": 100000, "eps": 1e-05, "width": 768.0, "pad": -1})");
  EXPECT_EQ(config.Number("theta"), 100000.0);
  EXPECT_EQ(config.Number("eps", 1), 1e-5);
  EXPECT_EQ(config.Size("width"), 768u);
  EXPECT_EQ(config.Integer("pad", 0), -1);
}

TEST(Config, NullDiffersFromAbsent) {
  const Config config = Parse(R"({"cap": null})");
  EXPECT_TRUE(config.IsNull("cap"));
  EXPECT_FALSE(config.IsNull("other"));
  EXPECT_FALSE(config.Has("cap"));
  EXPECT_FALSE(config.Bool("cap", true));
  EXPECT_TRUE(config.Bool("other", true));
  EXPECT_EQ(config.Size("cap", 7), 7u);
  EXPECT_EQ(config.String("other", "silu"), "silu");
  EXPECT_REFUSED(config.Size("cap"), "config.json: cap is null");
  EXPECT_REFUSED(config.Size("other"), "config.json: other is missing");
}

TEST(Config, NonFiniteNumbersMayBeBareOrTagged) {
  const Config config = Parse(R"({"a": Infinity, "b":-Infinity, "c": NaN, "d": [NaN,NaN],
      "e": {"__float__": "-Infinity"}, "text": "\"NaN \\", "f": Infinity})");
  EXPECT_EQ(config.Number("a"), INFINITY);
  EXPECT_EQ(config.Number("b"), -INFINITY);
  EXPECT_TRUE(std::isnan(config.Number("c")));
  EXPECT_EQ(config.Number("e"), -INFINITY);
  EXPECT_EQ(config.String("text"), "\"NaN \\");
  EXPECT_EQ(config.Number("f"), INFINITY);
  EXPECT_REFUSED(config.Size("a"), "a is inf");
  EXPECT_REFUSED(config.Object("c"), "c is nan; it must be an object");
  EXPECT_REFUSED(Parse("NaN"), "holds nan; it must hold a JSON object");
}

TEST(Config, TakesAByteOrderMarkWindowsLinesAndEscapes) {
  EXPECT_EQ(Parse("\xEF\xBB\xBF{\r\n\"\\u0061\": \"\\u00e9\"\r\n}\r\n").String("a"), "\xC3\xA9");
}

TEST(Config, LastOfARepeatedKeyCounts) { EXPECT_EQ(Parse(R"({"a": 1, "a": 2})").Size("a"), 2u); }

TEST(Config, FlagMayBeZeroOrOne) {
  const Config config = Parse(R"({"off": 0, "on": 1.0, "yes": true, "two": 2})");
  EXPECT_FALSE(config.Bool("off", true));
  EXPECT_TRUE(config.Bool("on", false));
  EXPECT_TRUE(config.Bool("yes", false));
  EXPECT_REFUSED(config.Bool("two", false), "two is 2; it must be true or false");
}

TEST(Config, SingleValueIsAListOfOne) {
  const Config config = Parse(R"({"one": 2, "many": [1, 107], "none": null, "names": ["a", "b"]})");
  EXPECT_THAT(config.Integers("one"), ElementsAre(2));
  EXPECT_THAT(config.Integers("many"), ElementsAre(1, 107));
  EXPECT_THAT(config.Integers("none"), ElementsAre());
  EXPECT_THAT(config.Strings("names"), ElementsAre("a", "b"));
  EXPECT_REFUSED(config.Integers("names"), "names is a list; it must be a whole number");
  EXPECT_REFUSED(config.Strings("many"), "many is a list; it must be a string");
}

TEST(Config, NestedObjectOutlivesItsParentAndNamesItsPath) {
  const Config rope = Parse(R"({"rope": {"factor": "8"}})").Object("rope").value_or(Parse("{}"));
  EXPECT_THAT(rope.Keys(), ElementsAre("factor"));
  EXPECT_REFUSED(rope.Number("factor"), R"(config.json: rope.factor is "8"; it must be a number)");
  EXPECT_REFUSED(rope.Object("factor"), "it must be an object");
  EXPECT_REFUSED(rope.Bool("factor", false), "it must be true or false");
}

TEST(Config, AbsurdSizesAreRefusedByName) {
  for (const std::string size : {"0", "-1", "1.5", "2147483648", "1e+30", "true", "\"4\""}) {
    EXPECT_REFUSED(Parse("{\"n\": " + size + "}").Size("n", 1), "n is " + size + "; it must be");
  }
  EXPECT_REFUSED(Parse(R"({"n": 18446744073709551615})").Integer("n", 0), "a whole number");
}

TEST(Config, MalformedTextIsRefusedWithItsPlace) {
  EXPECT_REFUSED(Parse(""), "config.json is empty");
  EXPECT_REFUSED(Parse("{\"a\": 1,\n\"b\": "), "line 2");
  EXPECT_REFUSED(Parse("<!DOCTYPE html>"), "config.json is not valid UTF-8 JSON");
  EXPECT_REFUSED(Parse("\xFF\xFE{"), "\\xff");
  EXPECT_REFUSED(Parse("{} {}"), "expected end of input");
  EXPECT_REFUSED(Parse(R"({"a": 1e999})"), "config.json is not valid UTF-8 JSON: number overflow");
  EXPECT_REFUSED(Parse("[1]"), "holds a list; it must hold a JSON object");
}

TEST(Config, NestingIsLimited) {
  const auto nested = [](size_t depth) {
    return "{\"a\":" + std::string(depth - 1, '[') + std::string(depth - 1, ']') + "}";
  };
  EXPECT_TRUE(Parse(nested(64)).Has("a"));
  EXPECT_REFUSED(Parse(nested(65)), "limit of 64 levels");
  EXPECT_REFUSED(Parse(nested(200'000)), "limit of 64 levels");
}

TEST(Config, SizeIsLimited) {
  // With the object, the list and a last 0, that makes 500,000.
  std::string list = "{\"a\":[";
  for (size_t i = 0; i < 499'997; ++i) list += i % 2 == 0 ? "0," : "{},";
  EXPECT_TRUE(Parse(list + "0]}").Has("a"));
  EXPECT_REFUSED(Parse(list + "0,0]}"), "limit of 500000 JSON values");
  EXPECT_REFUSED(Parse('{' + std::string(100'001, '\n')), "100000 line breaks");

  const ScratchFolder folder;
  std::filesystem::resize_file(folder.Write("config.json", "{}"), (16 << 20) + 1);
  EXPECT_REFUSED(Config::Load(folder.path()), "config.json is too large");
}

// In quadratic time, this would take hours.
TEST(Config, ObjectMayHoldManyObjects) {
  std::string text = "{";
  for (size_t i = 0; i < 200'000; ++i) text += '"' + std::to_string(i) + "\":{},";
  EXPECT_EQ(Parse(text + "\"last\":{}}").Keys().size(), 200'001u);
}

TEST(Config, MissingFileOrFolderIsNamed) {
  const ScratchFolder folder;
  EXPECT_REFUSED(Config::Load(folder.path()), "config.json: No such file");
  EXPECT_REFUSED(Config::Load(folder / "absent"), "cannot open the model folder");
  EXPECT_REFUSED(Config::Load(folder.Write("config.json", "{}")), "config.json is not a folder");
}

}  // namespace
}  // namespace fusenorm::io
