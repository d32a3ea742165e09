# The library: every source file in these folders. Adding a file needs no change here.
set(REEL_FOLDERS tensor runtime compiler backend autograd ops capture nn optim io data)

# Sources say #include "reel/ops/conv/conv.h", as they do once installed; links make that true in the build tree.
file(MAKE_DIRECTORY ${PROJECT_BINARY_DIR}/include/reel)
set(REEL_SOURCES)
foreach(folder IN LISTS REEL_FOLDERS)
  file(CREATE_LINK ${PROJECT_SOURCE_DIR}/${folder} ${PROJECT_BINARY_DIR}/include/reel/${folder} SYMBOLIC)
  file(GLOB_RECURSE found CONFIGURE_DEPENDS RELATIVE ${PROJECT_SOURCE_DIR} ${folder}/*.cpp ${folder}/*.cu
       ${folder}/*.kernel.h ${folder}/*.cuh)
  list(APPEND REEL_SOURCES ${found})
endforeach()

# cuda.cmake takes what is in a folder named cuda, and the headers that NVRTC includes.
set(REEL_EMBEDDED_SOURCES ${REEL_SOURCES})
list(FILTER REEL_EMBEDDED_SOURCES INCLUDE REGEX "\\.(kernel\\.h|cuh)$")
list(FILTER REEL_SOURCES INCLUDE REGEX "\\.(cpp|cu)$")
set(REEL_GPU_SOURCES ${REEL_SOURCES})
set(gpu_only "/cuda/")
list(FILTER REEL_GPU_SOURCES INCLUDE REGEX "${gpu_only}")
list(FILTER REEL_SOURCES EXCLUDE REGEX "${gpu_only}")

# Shared, so that a user's program links to nothing of CUDA's and links in a moment.
add_library(reel SHARED ${REEL_SOURCES})
add_library(reel::reel ALIAS reel)
set_target_properties(reel PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR}
                                      VISIBILITY_INLINES_HIDDEN ON INSTALL_RPATH_USE_LINK_PATH ON)
set(header_folders ${PROJECT_SOURCE_DIR}/include ${PROJECT_BINARY_DIR}/include)
target_compile_features(reel PUBLIC cxx_std_20)
target_include_directories(reel PUBLIC "$<BUILD_INTERFACE:${header_folders}>" $<INSTALL_INTERFACE:include>)
# Without this, nvcc cannot compile fmt 9 as C++20.
target_compile_definitions(reel INTERFACE $<$<COMPILE_LANGUAGE:CUDA>:FMT_USE_CONSTEXPR=1>)
set_source_files_properties(runtime/system.cpp PROPERTIES COMPILE_DEFINITIONS REEL_VERSION="${PROJECT_VERSION}")
reel_enable_warnings(reel)

# Neither errno nor floating-point traps are used, and without them loops with calls and branches vectorise.
set(tuning -fno-math-errno -fno-trapping-math -fno-semantic-interposition)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  # -O3's vectoriser at -O2's compile time.
  list(APPEND tuning $<$<CONFIG:Release>:-O2> -fvect-cost-model=dynamic)
endif()
list(APPEND tuning $<$<CONFIG:>:-O2>) # for a project that fetches reel and names no build type
target_compile_options(reel PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${tuning}>")
target_link_options(reel PRIVATE LINKER:-Bsymbolic-functions LINKER:--as-needed)

# For code that is compiled against the library, but does not decide which copy of it is linked.
add_library(reel_headers INTERFACE)
target_compile_features(reel_headers INTERFACE cxx_std_20)
target_include_directories(reel_headers INTERFACE ${header_folders})
target_link_libraries(reel_headers INTERFACE fmt::fmt)
