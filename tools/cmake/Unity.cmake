# GCC instantiates a precompiled header's templates again for each source, which
# takes longer than most sources do. With this option, the targets below compile
# several sources at a time, so their file-local names must be unique. The lint's
# build compiles each source alone.
option(RLX_UNITY_BUILD "Compile the sources of some targets in batches" OFF)

# Not RlxCpu or RlxMetal: tests replace single objects of those.
set(unityTargets
  RlxApi RlxCommands RlxCore RlxCuda RlxEngine RlxFormat RlxGrammar RlxInspect RlxJinja RlxKvCache
  RlxModelFiles RlxOutputParsers RlxSampling RlxServer RlxSupport RlxText
  RlxCodegen RlxImport RlxPipeline RlxTargetCpu RlxTargetCuda RlxTargetMetal RlxTransforms)
foreach(target ${unityTargets})
  if(RLX_UNITY_BUILD AND TARGET ${target})
    set_target_properties(${target} PROPERTIES UNITY_BUILD ON)
  endif()
endforeach()
