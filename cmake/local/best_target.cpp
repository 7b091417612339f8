// Prints the name of the best instruction set that this CPU and a full build share.
#include <hwy/targets.h>

#include <cstdio>

int main() { std::fputs(hwy::TargetName(hwy::SupportedAndGeneratedTargets().front()), stdout); }
