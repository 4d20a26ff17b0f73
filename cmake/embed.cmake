# Generates OUTPUT, the definitions for src/support/embedded.h. It embeds FILES, and a SHA-256 digest of FILES and
# DIGESTED. The paths in both lists are relative to ROOT.
cmake_minimum_required(VERSION 3.25)
set(entries "")
set(contents "")
foreach(path IN LISTS FILES DIGESTED)
  file(READ "${ROOT}/${path}" text)
  string(APPEND contents "${text}")
  if(path IN_LIST FILES)
    string(APPEND entries "      {\"${path}\", R\"embedded(${text})embedded\"},\n")
  endif()
endforeach()
string(SHA256 digest "${contents}")
file(WRITE "${OUTPUT}" "#include \"support/embedded.h\"

const std::map<std::string_view, std::string_view>& kiln::get_embedded_files() {
  static const std::map<std::string_view, std::string_view> files{
${entries}  };
  return files;
}

std::string_view kiln::get_build_digest() { return \"${digest}\"; }
")
