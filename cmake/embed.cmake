# cmake -DOUTPUT=<file> -DFILES=<list> -P embed.cmake: writes the files as strings, for NVRTC to include.
set(entries "")
foreach(path IN LISTS FILES)
  file(READ ${path} text)
  string(APPEND entries "      {\"reel/${path}\", R\"embedded(${text})embedded\"},\n")
endforeach()
file(WRITE ${OUTPUT} "#include \"reel/backend/cuda/embedded.h\"

#pragma GCC diagnostic ignored \"-Woverlength-strings\"

std::span<const reel::detail::cuda::EmbeddedSource> reel::detail::cuda::embedded_sources() {
  static constexpr EmbeddedSource sources[] = {
${entries}  };
  return sources;
}
")
