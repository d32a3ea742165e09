# Gets NVIDIA's header-only cudnn-frontend from its Python wheel, and sets REEL_CUDNN_FRONTEND_INCLUDE.
set(REEL_CUDNN_FRONTEND_DIR "$ENV{REEL_CUDNN_FRONTEND_DIR}" CACHE PATH "A copy of cudnn-frontend, for offline builds")
set(frontend_version 1.23.0)
# Only the headers are used, so every machine takes the same wheel, whatever its own Python and processor.
set(frontend_wheel --python-version 3.11 --platform manylinux_2_28_x86_64)
set(frontend_sha256 7bdae232a3071501012611fab14aae34dd16983205e56d3c1641317910fdd385)
set(frontend_remedy "Set REEL_CUDNN_FRONTEND_DIR to a copy of it, or configure with -DREEL_CUDA=OFF.")

function(reel_download_frontend folder)
  find_program(REEL_PYTHON NAMES python3 python)
  if(NOT REEL_PYTHON)
    message(FATAL_ERROR "reel: getting cudnn-frontend ${frontend_version} needs Python with pip. ${frontend_remedy}")
  endif()
  message(STATUS "reel: getting cudnn-frontend ${frontend_version}")
  set(staging ${folder}.download)
  file(REMOVE_RECURSE ${staging})
  file(WRITE ${staging}/requirements.txt "nvidia-cudnn-frontend==${frontend_version} --hash=sha256:${frontend_sha256}\n")
  # pip checks the digest. Its warnings and errors go straight to the user.
  execute_process(COMMAND ${REEL_PYTHON} -m pip download --quiet --disable-pip-version-check --no-deps --only-binary=:all:
                          ${frontend_wheel} --requirement requirements.txt
                  WORKING_DIRECTORY ${staging} RESULT_VARIABLE status)
  if(NOT status EQUAL 0)
    message(FATAL_ERROR "reel: pip could not get cudnn-frontend ${frontend_version} (status ${status}); its output is "
                        "above. ${frontend_remedy}")
  endif()
  file(GLOB wheel ${staging}/*.whl)
  file(ARCHIVE_EXTRACT INPUT ${wheel} DESTINATION ${staging}/wheel)
  file(RENAME ${staging}/wheel ${folder}) # last, so that an interrupted download is started again
  file(REMOVE_RECURSE ${staging})
endfunction()

set(frontend_folder ${PROJECT_BINARY_DIR}/cudnn-frontend)
if(REEL_CUDNN_FRONTEND_DIR)
  set(frontend_folder ${REEL_CUDNN_FRONTEND_DIR})
elseif(NOT EXISTS ${frontend_folder})
  reel_download_frontend(${frontend_folder})
endif()

set(REEL_CUDNN_FRONTEND_INCLUDE ${frontend_folder}/include)
if(EXISTS ${frontend_folder}/cudnn_frontend.h)
  set(REEL_CUDNN_FRONTEND_INCLUDE ${frontend_folder})
elseif(NOT EXISTS ${REEL_CUDNN_FRONTEND_INCLUDE}/cudnn_frontend.h)
  message(FATAL_ERROR "reel: cudnn-frontend ${frontend_version} is not in ${frontend_folder}. ${frontend_remedy}")
endif()
