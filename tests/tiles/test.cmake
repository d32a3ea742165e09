set_source_files_properties(${CMAKE_CURRENT_SOURCE_DIR}/tiles/emulator.cpp PROPERTIES COMPILE_OPTIONS -O2)
