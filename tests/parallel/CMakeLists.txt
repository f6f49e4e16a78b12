fusenorm_test(pool SOURCES pool_test.cc)
target_link_libraries(pool_test PRIVATE fusenorm_norm_reference)
