# The tests write their own files, with the libraries that other programs use.
target_link_libraries(${target} PRIVATE ZLIB::ZLIB PNG::PNG JPEG::JPEG)
