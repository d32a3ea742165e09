set_source_files_properties(${CMAKE_CURRENT_SOURCE_DIR}/tiles/emulator.cpp PROPERTIES COMPILE_OPTIONS -O2)
# emulated_regions.cpp compiles generated epilogues for the host.
target_sources(${target} PRIVATE io/scratch.cpp)
target_link_libraries(${target} PRIVATE ZLIB::ZLIB ${CMAKE_DL_LIBS})
set_source_files_properties(
  ${CMAKE_CURRENT_SOURCE_DIR}/tiles/emulated_regions.cpp
  PROPERTIES COMPILE_DEFINITIONS
             "REEL_HOST_COMPILER=\"'${CMAKE_CXX_COMPILER}' -I'${CMAKE_CURRENT_SOURCE_DIR}' -I'${PROJECT_BINARY_DIR}/include'\"")
