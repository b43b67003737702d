// The few names of the CUDA runtime that cuDNN's header mentions.
#pragma once
#include <cstddef>
#include <library_types.h>

typedef struct CUstream_st* cudaStream_t;
typedef struct CUgraph_st* cudaGraph_t;
