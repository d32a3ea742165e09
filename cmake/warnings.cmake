# The warnings under which all of the project's own code is compiled.
function(reel_enable_warnings target)
  set(cxx -Wall -Wextra -Wpedantic -Wshadow -Wnon-virtual-dtor -Woverloaded-virtual)
  set(cuda -Xcompiler=-Wall,-Wextra)
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # GCC 12 raises these inside the standard library's inlined string and vector code (its bugs 105651 and 106199).
    list(APPEND cxx -Wno-restrict -Wno-array-bounds -Wno-stringop-overflow -Wno-stringop-overread
         -Wno-maybe-uninitialized)
    if(CMAKE_SYSTEM_PROCESSOR STREQUAL "aarch64")
      list(APPEND cxx -Wno-psabi) # notes on how GCC 9 passed some structs
    endif()
  endif()
  if(REEL_WERROR)
    list(APPEND cxx -Werror)
    list(APPEND cuda --Werror=all-warnings)
  endif()
  target_compile_options(${target} PRIVATE "$<$<COMPILE_LANGUAGE:CXX>:${cxx}>" "$<$<COMPILE_LANGUAGE:CUDA>:${cuda}>")
endfunction()
