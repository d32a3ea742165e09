target_include_directories(${target} SYSTEM PRIVATE ${REEL_DLPACK_INCLUDE_DIR})
