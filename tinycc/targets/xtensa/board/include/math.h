#ifndef MATH_H
#define MATH_H

float sqrtf(float value);

#endif
