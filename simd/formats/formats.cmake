# The one list of the quantized formats that weights can have. C++ reads it from two headers that
# are written from here, and Python, the plug-in and the tests ask the library.

# fusenorm_format(<name> <values> <bytes>), for a quant block. simd/formats/<name>-inl.h defines the
# struct <NAME>, and fusenorm.h the constant FUSENORM_<NAME>.
macro(fusenorm_format name values bytes)
  string(TOUPPER ${name} upper)
  string(APPEND format_list " X(${upper}, ${name}, ${values}, ${bytes})")
  string(APPEND format_includes "#include \"simd/formats/${name}-inl.h\"\n")
endmacro()

set(format_list "#define FUSENORM_FOR_EACH_FORMAT(X)")
set(format_includes "")
fusenorm_format(q8_0 32 34)
fusenorm_format(q4_0 32 18)
fusenorm_format(q4_1 32 20)
fusenorm_format(q5_0 32 22)
fusenorm_format(q5_1 32 24)
fusenorm_format(iq4_nl 32 18)
fusenorm_format(mxfp4 32 17)
fusenorm_format(q2_k 256 84)
fusenorm_format(q3_k 256 110)
fusenorm_format(q4_k 256 144)
fusenorm_format(q5_k 256 176)
fusenorm_format(q6_k 256 210)
fusenorm_format(iq4_xs 256 136)
fusenorm_format(iq3_xxs 256 98)
fusenorm_format(iq3_s 256 110)
fusenorm_format(iq2_xxs 256 66)
fusenorm_format(iq2_xs 256 74)
fusenorm_format(iq2_s 256 82)
fusenorm_format(tq1_0 256 54)
fusenorm_format(tq2_0 256 66)
