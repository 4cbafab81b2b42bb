/* SPDX-License-Identifier: BSD-3-Clause */
/* The variables of other software that `uroce run` supplies. docs/frameworks.md shows the table. */
#pragma once

#include <stdbool.h>

/* Sets those that the user has not. False if one cannot be made. */
bool environment_supply(void);
