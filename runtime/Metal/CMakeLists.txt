option(RLX_METAL "Build the Metal device, which needs Apple's metal-cpp" ${APPLE})

if(RLX_METAL)
  find_path(RLX_METAL_CPP Metal/Metal.hpp PATH_SUFFIXES metal-cpp REQUIRED)
  add_library(RlxMetal STATIC MetalDevice.cpp)
  target_include_directories(RlxMetal SYSTEM PRIVATE ${RLX_METAL_CPP})
  # Without CoreGraphics a command-line program gets no default device.
  target_link_libraries(RlxMetal PRIVATE
    "-framework Metal" "-framework Foundation" "-framework CoreGraphics")
else()
  add_library(RlxMetal STATIC Unavailable.cpp)
endif()
target_link_libraries(RlxMetal PUBLIC RlxCore)
