# A *.simd.cpp file is compiled once for each instruction set of backend/cpu/isa.h.
#
# These objects come last, from the oldest set to the newest. Of an inline function that several objects hold, the linker
# keeps the first copy, so no code ever calls one that needs a newer set than its own.
set(simd_sources ${REEL_SOURCES})
list(FILTER simd_sources INCLUDE REGEX "\\.simd\\.cpp$")

set(simd_options -ffp-contract=fast)
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
  list(APPEND simd_options --param=vect-epilogues-nomask=0) # a second, narrower loop would only add compile time
else()
  list(APPEND simd_options -Wno-pass-failed) # `omp simd` is a hint, which some instances of a template cannot take
endif()
set_source_files_properties(${simd_sources} PROPERTIES COMPILE_OPTIONS "${simd_options}")

if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  set(avx2_options -mavx2 -mfma -mf16c)
  set(avx512_options ${avx2_options} -mavx512f -mavx512bw -mavx512dq -mavx512vl -mprefer-vector-width=512)
  foreach(isa avx2 avx512)
    foreach(source IN LISTS simd_sources)
      set(copy ${PROJECT_BINARY_DIR}/${isa}/${source})
      file(CONFIGURE OUTPUT ${copy} CONTENT "#define REEL_ISA ${isa}\n#include \"reel/${source}\"\n")
      target_sources(reel PRIVATE ${copy})
      set_source_files_properties(${copy} PROPERTIES COMPILE_OPTIONS "${simd_options};${${isa}_options}")
    endforeach()
  endforeach()
  if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU")
    # Else a strip's exponentials follow each other, and the processor sees too few at once to hide their latency.
    set_property(SOURCE ${PROJECT_BINARY_DIR}/avx2/backend/cpu/chains.simd.cpp APPEND PROPERTY COMPILE_OPTIONS
                 -fschedule-insns -fsched-pressure)
  endif()
endif()
