target_sources(${target} PRIVATE io/scratch.cpp)
target_link_libraries(${target} PRIVATE ZLIB::ZLIB)

# A static object of the library must outlive those of its user, so none may have a destructor. Those that
# nvcc and cudnn-frontend bring are not reel's to change.
set(objects "$<FILTER:$<TARGET_OBJECTS:reel>,EXCLUDE,(\\.cu|/frontend\\.cpp)\\.o$>")
add_test(NAME static-destructors COMMAND ${CMAKE_NM} --undefined-only --print-file-name ${objects} COMMAND_EXPAND_LISTS)
set_tests_properties(static-destructors PROPERTIES FAIL_REGULAR_EXPRESSION __cxa_atexit LABELS objects)
