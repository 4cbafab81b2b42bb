/* SPDX-License-Identifier: BSD-3-Clause */
#include "stack/mem/intervals.h"

#include "stack/base/random.h"

static uint64_t priority_of(const struct interval *interval)
{
	uint64_t state = (uintptr_t)interval;

	return random_next(&state);
}

/* Intervals with one start are in the order of their own addresses. */
static bool comes_after(const struct interval *a, const struct interval *b)
{
	return a->span.start != b->span.start ? a->span.start > b->span.start
					      : (uintptr_t)a > (uintptr_t)b;
}

static struct interval *refresh(struct interval *node)
{
	node->highest_end = node->span.end;
	for (int side = 0; side < 2; side++)
		if (node->children[side])
			node->highest_end =
				MAX(node->highest_end, node->children[side]->highest_end);
	return node;
}

void intervals_add(struct interval **root, struct interval *interval)
{
	struct interval *node = *root;
	struct interval *child;
	bool side;

	if (!node) {
		interval->children[0] = interval->children[1] = NULL;
		*root = refresh(interval);
		return;
	}
	side = comes_after(interval, node);
	intervals_add(&node->children[side], interval);
	child = node->children[side];
	if (child == interval && priority_of(child) > priority_of(node)) {
		node->children[side] = child->children[!side];
		child->children[!side] = refresh(node);
		*root = child;
	}
	refresh(*root);
}

static struct interval *join(struct interval *low, struct interval *high)
{
	if (!low || !high)
		return low ? low : high;
	if (priority_of(low) > priority_of(high)) {
		low->children[1] = join(low->children[1], high);
		return refresh(low);
	}
	high->children[0] = join(low, high->children[0]);
	return refresh(high);
}

void intervals_remove(struct interval **root, struct interval *interval)
{
	struct interval *node = *root;

	if (node == interval) {
		*root = join(node->children[0], node->children[1]);
		return;
	}
	intervals_remove(&node->children[comes_after(interval, node)], interval);
	refresh(node);
}

void intervals_visit(struct interval *root, struct span span,
		     void (*visit)(struct interval *interval, void *context), void *context)
{
	for (; root && root->highest_end > span.start; root = root->children[1]) {
		intervals_visit(root->children[0], span, visit, context);
		if (root->span.start >= span.end)
			return;
		if (root->span.end > span.start)
			visit(root, context);
	}
}
