add_executable(reel-bench-layers layers/main.cpp)
target_link_libraries(reel-bench-layers PRIVATE reel::reel)
reel_enable_warnings(reel-bench-layers)
