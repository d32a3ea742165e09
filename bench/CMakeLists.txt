file(GLOB sources CONFIGURE_DEPENDS *.cpp)
add_executable(reel-bench ${sources})
target_link_libraries(reel-bench PRIVATE reel::reel)
target_compile_options(reel-bench PRIVATE -O1)
reel_enable_warnings(reel-bench)

add_executable(reel-bench-layers layers/main.cpp)
target_link_libraries(reel-bench-layers PRIVATE reel::reel)
reel_enable_warnings(reel-bench-layers)

add_executable(reel-bench-optim optim/main.cpp)
target_link_libraries(reel-bench-optim PRIVATE reel::reel)
reel_enable_warnings(reel-bench-optim)
