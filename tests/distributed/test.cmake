target_link_libraries(${target} PRIVATE reel_distributed_objects)
foreach(check 2 3 dies throws hangs returns)
  add_test(NAME distributed.${check} COMMAND ${PROJECT_SOURCE_DIR}/scripts/check-ranks $<TARGET_FILE:${target}> cpu ${check})
endforeach()
