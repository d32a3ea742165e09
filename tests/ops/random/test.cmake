if(REEL_WITH_CUDA)
  target_link_libraries(${target} PRIVATE CUDA::curand)
endif()
