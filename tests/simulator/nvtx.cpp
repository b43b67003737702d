// A stand-in for NVTX's library, which logs the ranges.
#include "simulator.h"

extern "C" int nvtxRangePushA(const char* name) { return simulator::note(std::string("range ") + name), 0; }
extern "C" int nvtxRangePop() { return simulator::note("range end"), 0; }
