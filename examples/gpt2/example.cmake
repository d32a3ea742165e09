# The time goes to the library, so the JSON parser is not worth the time to optimise.
target_compile_options(${target} PRIVATE -O0)
