// The runtime's side of include/emulator/host.h.
#include <emulator/host.h>

#include "state.h"

bool emulator_poses_as_gpu = true;

extern "C" bool emulator_in_kernel() { return emulator::in_kernel(); }
