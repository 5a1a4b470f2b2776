# Two thirds of llama.cpp's compile time goes to code that parses arguments, templates and HTTP. That code is
# compiled lightly here. What runs for each token keeps -O2, and the kernels, built apart, keep -O3.
function(sealift_quick)
    foreach(target llama-common server-context llama-server-impl mtmd cpp-httplib)
        target_compile_options(${target} PRIVATE -Og)
    endforeach()
    foreach(target llama llama-common server-context)
        target_precompile_headers(${target} PRIVATE
            <algorithm> <chrono> <filesystem> <fstream> <functional> <map> <memory> <mutex> <optional> <random>
            <regex> <set> <sstream> <string> <thread> <unordered_map> <unordered_set> <variant> <vector>)
    endforeach()
    set_source_files_properties(${CMAKE_SOURCE_DIR}/common/sampling.cpp TARGET_DIRECTORY llama-common
        PROPERTIES COMPILE_OPTIONS -O2 SKIP_PRECOMPILE_HEADERS ON)
endfunction()
cmake_language(DEFER CALL sealift_quick)
