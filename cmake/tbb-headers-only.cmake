# For the macos check, which has no oneTBB to link: programs that use it leave its symbols undefined.
add_library(TBB::tbb INTERFACE IMPORTED)
target_include_directories(TBB::tbb INTERFACE ${CMAKE_PREFIX_PATH}/include)
target_link_options(TBB::tbb INTERFACE LINKER:-undefined,dynamic_lookup)
