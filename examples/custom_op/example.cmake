target_link_libraries(${target} PRIVATE CUDA::cudart)
set_target_properties(${target} PROPERTIES CUDA_RUNTIME_LIBRARY Shared)
