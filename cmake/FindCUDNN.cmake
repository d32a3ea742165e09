# Finds cuDNN 9 where NVIDIA's installers put it, and defines CUDNN::cudnn. CUDNN_ROOT or CUDNN_PATH names another place.
set(roots ENV CUDNN_PATH ENV CONDA_PREFIX ${CUDAToolkit_LIBRARY_ROOT} ${CUDAToolkit_TARGET_DIR} /usr/local/cuda /opt/cuda)
set(cuda_major ${CUDAToolkit_VERSION_MAJOR})

# The pip wheel, nvidia-cudnn-cu13, comes last.
find_program(REEL_PYTHON NAMES python3 python)
if(REEL_PYTHON AND NOT CUDNN_LIBRARY)
  execute_process(COMMAND ${REEL_PYTHON} -c "import nvidia.cudnn as m; print(list(m.__path__)[0])"
                  OUTPUT_VARIABLE wheel OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
endif()

find_path(CUDNN_INCLUDE_DIR cudnn_version.h HINTS ${roots} PATHS ${wheel}
          PATH_SUFFIXES include libcudnn/${cuda_major} include/${cuda_major})
find_library(CUDNN_LIBRARY NAMES cudnn libcudnn.so.9 HINTS ${roots} PATHS ${wheel}
             PATH_SUFFIXES lib64 lib libcudnn/${cuda_major} lib/${cuda_major})

if(CUDNN_INCLUDE_DIR)
  file(STRINGS ${CUDNN_INCLUDE_DIR}/cudnn_version.h parts REGEX "^#define CUDNN_(MAJOR|MINOR|PATCHLEVEL) ")
  list(TRANSFORM parts REPLACE "[^0-9]" "")
  list(JOIN parts "." CUDNN_VERSION)
endif()

# cuDNN's files have the same names and headers for every CUDA, so only the library can tell which it was built for.
set(CUDNN_OTHER_CUDA "")
if(CUDNN_LIBRARY AND NOT CMAKE_CROSSCOMPILING)
  set(probe ${PROJECT_BINARY_DIR}/CMakeFiles/cudnn_probe.cpp)
  file(WRITE ${probe} [[
#include <cstdio>
extern "C" unsigned long cudnnGetCudartVersion();
int main() { std::printf("%lu", cudnnGetCudartVersion() / 1000); }
]])
  try_run(REEL_CUDNN_PROBE_STATUS REEL_CUDNN_PROBE_BUILT ${PROJECT_BINARY_DIR} ${probe} LINK_LIBRARIES ${CUDNN_LIBRARY}
          RUN_OUTPUT_VARIABLE built_for)
  if(built_for MATCHES "^[1-9][0-9]$" AND NOT built_for EQUAL cuda_major)
    set(CUDNN_OTHER_CUDA "${CUDNN_LIBRARY} was built for CUDA ${built_for}")
    # The next run searches again.
    unset(CUDNN_LIBRARY CACHE)
    unset(CUDNN_INCLUDE_DIR CACHE)
    set(CUDNN_LIBRARY "")
  endif()
endif()

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CUDNN REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR VERSION_VAR CUDNN_VERSION)

if(CUDNN_FOUND AND NOT TARGET CUDNN::cudnn)
  add_library(CUDNN::cudnn SHARED IMPORTED)
  set_target_properties(CUDNN::cudnn PROPERTIES IMPORTED_LOCATION ${CUDNN_LIBRARY}
                                                INTERFACE_INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
endif()
