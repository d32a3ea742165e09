#pragma once

// The whole public interface. What this header reaches is installed; all other headers are private.

#include "reel/autograd/autocast.h"
#include "reel/autograd/backward.h"
#include "reel/autograd/grad_mode.h"
#include "reel/autograd/gradcheck.h"
#include "reel/autograd/record.h"
#include "reel/ops/attention/attention.h"
#include "reel/ops/embedding/embedding.h"
#include "reel/ops/index/index.h"
#include "reel/ops/linear/linear.h"
#include "reel/ops/scan/scan.h"
#include "reel/ops/sort/sort.h"
#include "reel/tensor/memory.h"
#include "reel/tensor/settings.h"
#include "reel/tensor/state_dict.h"
#include "reel/tensor/tensor.h"
