#pragma once

#include "grammar/json/object_syntax.h"
#include "grammar/json/shapes.h"

namespace quire::grammar {

// Leaves only the values that can be written so and read back unchanged. Then whatever the recognizer allows
// next can be spelled, and no dead end arises. Throws a Refusal if none is left of the formula's shapes.
void keep_writable(Shapes& shapes, const Formula& formula, const ObjectWriting& writing, Budget& budget);

}  // namespace quire::grammar
