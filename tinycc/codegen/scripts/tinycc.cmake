# Compiles models as part of a CMake project. Written by `tinycc script cmake`.
#
#   include(tinycc.cmake)
#   tinycc_add_model(kws MODEL models/kws.tflite TARGET cortex-m7
#                    [SELF_TEST] [OPTIONS --optimize ram ...] [DEPENDS file-or-folder ...])
#   target_link_libraries(firmware PRIVATE kws)
#
# Paths are relative to the current source folder. The model is compiled while configuring, and again by the build
# when it changes, or tinycc does, or a file that TARGET, OPTIONS or DEPENDS names. kws_FOLDER is the output folder.
# Set TINYCC_EXECUTABLE if tinycc is not on the PATH.
include_guard(GLOBAL)
cmake_policy(PUSH)
cmake_policy(VERSION 3.16...3.31)

function(tinycc_add_model name)
    cmake_parse_arguments(PARSE_ARGV 1 arg "SELF_TEST" "MODEL;TARGET" "OPTIONS;DEPENDS")
    if(NOT DEFINED arg_MODEL OR NOT DEFINED arg_TARGET OR DEFINED arg_UNPARSED_ARGUMENTS)
        message(FATAL_ERROR "usage: tinycc_add_model(NAME MODEL file TARGET chip-or-board [SELF_TEST] "
                            "[OPTIONS ...] [DEPENDS ...]), with quotes around a path that has spaces")
    endif()
    if("${arg_MODEL}${arg_TARGET}" MATCHES ";" OR "${arg_OPTIONS}${arg_DEPENDS}" MATCHES "\\\\;")
        message(FATAL_ERROR "tinycc_add_model(${name}): CMake cannot track a path with a semicolon; rename it")
    endif()
    find_program(TINYCC_EXECUTABLE tinycc NO_CMAKE_FIND_ROOT_PATH DOC "The tinycc command")
    if(NOT TINYCC_EXECUTABLE)
        message(FATAL_ERROR "tinycc is not on the PATH; install it, or set TINYCC_EXECUTABLE")
    endif()

    set(folder "${CMAKE_CURRENT_BINARY_DIR}/tinycc/${name}")
    set(command "${TINYCC_EXECUTABLE}" compile "${arg_MODEL}" --target "${arg_TARGET}" --name "${name}" ${arg_OPTIONS})
    if(arg_SELF_TEST)
        list(APPEND command --self-test)
    endif()

    _tinycc_find_inputs(inputs "${command}" "${arg_MODEL};${arg_DEPENDS}")
    set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${inputs})
    _tinycc_run_if_changed("${name}" "${folder}" "${command}" "${inputs}")
    add_subdirectory("${folder}" "${folder}.build")
    set(${name}_FOLDER "${folder}" PARENT_SCOPE)
endfunction()

# Every word of the command that names a file, and everything at or under `paths`.
function(_tinycc_find_inputs result command paths)
    set(inputs "")
    list(TRANSFORM command REPLACE "^--[a-z-]+=" "")
    foreach(word IN LISTS command paths)
        get_filename_component(path "${word}" ABSOLUTE)
        if(word STREQUAL "")
            continue()
        elseif(NOT IS_DIRECTORY "${path}" AND EXISTS "${path}")
            list(APPEND inputs "${path}")
        elseif(IS_DIRECTORY "${path}" AND word IN_LIST paths)
            file(GLOB_RECURSE files CONFIGURE_DEPENDS "${path}/*")
            list(APPEND inputs ${files})
        elseif(word IN_LIST paths)
            message(FATAL_ERROR "tinycc_add_model: there is no file ${path}")
        endif()
    endforeach()
    list(REMOVE_DUPLICATES inputs)
    set(${result} "${inputs}" PARENT_SCOPE)
endfunction()

function(_tinycc_run_if_changed name folder command inputs)
    # An upgrade writes the same launcher again, so its time counts, not its contents.
    file(TIMESTAMP "${TINYCC_EXECUTABLE}" installed UTC)
    set(wanted "${command};${installed}")
    foreach(path IN LISTS inputs)
        file(SHA256 "${path}" hash)
        list(APPEND wanted "${hash}")
    endforeach()
    string(SHA256 wanted "${wanted}")
    set(stamp "${folder}.stamp")
    if(EXISTS "${stamp}" AND EXISTS "${folder}/CMakeLists.txt")
        file(READ "${stamp}" found)
        if(found STREQUAL wanted)
            return()
        endif()
    endif()

    message(STATUS "tinycc: compiling ${name}")
    execute_process(COMMAND ${command} --output "${folder}" WORKING_DIRECTORY "${CMAKE_CURRENT_SOURCE_DIR}"
                    RESULT_VARIABLE status OUTPUT_QUIET ERROR_VARIABLE errors)
    if(NOT status STREQUAL "0")
        message(FATAL_ERROR "tinycc could not compile ${name} (${status}):\n ${errors}")
    elseif(NOT errors STREQUAL "")
        message(STATUS "${errors}")
    endif()
    file(WRITE "${stamp}" "${wanted}")
endfunction()

cmake_policy(POP)
