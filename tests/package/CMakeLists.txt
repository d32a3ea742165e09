# A user's project: scripts/check-package builds it against an installed reel, or with REEL_GIT_URL against a fetched one.
cmake_minimum_required(VERSION 3.22)
project(user LANGUAGES CXX)

if(REEL_GIT_URL)
  include(FetchContent)
  FetchContent_Declare(reel GIT_REPOSITORY ${REEL_GIT_URL} GIT_TAG ${REEL_GIT_TAG})
  FetchContent_MakeAvailable(reel)
else()
  find_package(reel REQUIRED)
endif()

# The programs are the manual's own, so that they cannot go stale.
function(add_program_from page name)
  file(READ ${CMAKE_CURRENT_SOURCE_DIR}/../../${page} text)
  string(REGEX REPLACE ".*```cpp\n([^`]*)```.*" "\\1" program "${text}")
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp "${program}")
  add_executable(${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(${name} PRIVATE reel::reel)
  target_compile_options(${name} PRIVATE -Wall -Wextra -Werror)
endfunction()
add_program_from(README.md readme)
add_program_from(docs/first-model.md spirals)
