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

include(FindPackageHandleStandardArgs)
find_package_handle_standard_args(CUDNN REQUIRED_VARS CUDNN_LIBRARY CUDNN_INCLUDE_DIR VERSION_VAR CUDNN_VERSION)

if(CUDNN_FOUND AND NOT TARGET CUDNN::cudnn)
  add_library(CUDNN::cudnn SHARED IMPORTED)
  set_target_properties(CUDNN::cudnn PROPERTIES IMPORTED_LOCATION ${CUDNN_LIBRARY}
                                                INTERFACE_INCLUDE_DIRECTORIES ${CUDNN_INCLUDE_DIR})
endif()
