# The CUDA back end. Sets REEL_WITH_CUDA.
set(REEL_WITH_CUDA OFF)
if(REEL_CUDA)
  find_package(CUDAToolkit 13 QUIET)
  if(CUDAToolkit_FOUND AND CUDAToolkit_NVCC_EXECUTABLE)
    find_package(CUDNN 9.12 QUIET)
    set(REEL_WITH_CUDA ${CUDNN_FOUND})
    set(missing "cuDNN 9.12 or later (libcudnn9-dev-cuda-13 from https://developer.nvidia.com/cudnn, or set CUDNN_ROOT)")
    if(CUDNN_OTHER_CUDA)
      string(APPEND missing ", since ${CUDNN_OTHER_CUDA}")
    endif()
  else()
    set(missing "the CUDA toolkit 13 (https://developer.nvidia.com/cuda-downloads, or set CUDAToolkit_ROOT) and cuDNN 9")
  endif()
  if(NOT REEL_WITH_CUDA AND REEL_CUDA STREQUAL "AUTO")
    message(STATUS "reel: building for the CPU only. For the GPU, install ${missing}.")
  elseif(NOT REEL_WITH_CUDA)
    message(FATAL_ERROR "reel: install ${missing}, or configure with -DREEL_CUDA=OFF.")
  endif()
endif()

if(NOT REEL_WITH_CUDA)
  return()
endif()
message(STATUS "reel: CUDA ${CUDAToolkit_VERSION}, cuDNN ${CUDNN_VERSION}")

# Nearly all kernels are compiled at run time for the GPU at hand. The few others need machine code for each family
# of GPUs, since a driver that is older than the toolkit refuses PTX. That only carries them to families yet to come.
if(NOT CMAKE_CUDA_COMPILER)
  set(CMAKE_CUDA_COMPILER ${CUDAToolkit_NVCC_EXECUTABLE})
endif()
if(NOT DEFINED CMAKE_CUDA_ARCHITECTURES)
  set(CMAKE_CUDA_ARCHITECTURES 75-real 80-real 90-real 100-real 120)
  if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
    list(APPEND CMAKE_CUDA_ARCHITECTURES 110-real) # Jetson Thor
  endif()
endif()
enable_language(CUDA)
# CMake before 3.25.2 does not know nvcc's flag for C++20, and would refuse the target's cxx_std_20.
if(NOT CMAKE_CUDA20_STANDARD_COMPILE_OPTION)
  set(CMAKE_CUDA20_STANDARD_COMPILE_OPTION -std=c++20)
  set(CMAKE_CUDA20_EXTENSION_COMPILE_OPTION -std=c++20)
endif()
set_target_properties(reel PROPERTIES CUDA_ARCHITECTURES "${CMAKE_CUDA_ARCHITECTURES}" CUDA_STANDARD 20
                                      CUDA_RUNTIME_LIBRARY Shared)

set(embedded ${PROJECT_BINARY_DIR}/embedded_sources.cpp)
add_custom_command(OUTPUT ${embedded}
                   COMMAND ${CMAKE_COMMAND} -DOUTPUT=${embedded} "-DFILES=${REEL_EMBEDDED_SOURCES}" -P cmake/embed.cmake
                   DEPENDS ${REEL_EMBEDDED_SOURCES} cmake/embed.cmake WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
                   COMMENT "Embedding the kernel sources" VERBATIM)
target_sources(reel PRIVATE ${REEL_GPU_SOURCES} ${embedded})
target_link_libraries(reel PRIVATE CUDA::cudart CUDA::cublasLt CUDA::nvrtc CUDNN::cudnn)

# cudnn-frontend takes a minute to compile, so only this one file sees it.
include(cmake/cudnn_frontend.cmake)
set_source_files_properties(ops/attention/cuda/frontend.cpp PROPERTIES COMPILE_OPTIONS "-isystem;${REEL_CUDNN_FRONTEND_INCLUDE};-O1")
