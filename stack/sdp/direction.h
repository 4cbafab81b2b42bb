/* SPDX-License-Identifier: BSD-3-Clause */
#pragma once

enum direction {
	DIRECTION_IN,
	DIRECTION_OUT,
};
