#pragma once

using namespace __kiln_complex;
