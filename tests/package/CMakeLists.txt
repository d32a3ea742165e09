# A user's project: scripts/check-package builds it against an installed reel, or with REEL_GIT_URL against a fetched one.
cmake_minimum_required(VERSION 3.22)
project(first_model LANGUAGES CXX)

if(REEL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(reel GIT_REPOSITORY ${REEL_GIT_URL} GIT_TAG ${REEL_GIT_TAG})
  FetchContent_MakeAvailable(reel)
else()
  find_package(reel REQUIRED)
endif()

# The program is the one in the README, so that it cannot go stale.
file(READ ${CMAKE_CURRENT_SOURCE_DIR}/../../README.md readme)
string(REGEX REPLACE ".*```cpp\n([^`]*)```.*" "\\1" program "${readme}")
file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/first_model.cpp "${program}")

add_executable(first_model ${CMAKE_CURRENT_BINARY_DIR}/first_model.cpp)
target_link_libraries(first_model PRIVATE reel::reel)
target_compile_options(first_model PRIVATE -Wall -Wextra -Werror)
