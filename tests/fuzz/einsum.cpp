// The short texts that ops and devices take. Three bytes give the ranks of einsum's operands, or leave them out.
#include "input.h"
#include "reel/ops/creation/creation.h"
#include "reel/ops/linear/linear.h"

namespace reel::fuzz {

void make_seeds() {
  for (const char* seed : {"227ij,jk->ik", "327...ij, ...j", "277ii", "132i,aib,ba->", "777cuda:1"}) keep_seed(seed);
}

void test(std::string_view bytes) {
  if (bytes.size() < 3) return;
  TensorList operands;
  for (const char byte : bytes.substr(0, 3)) {
    const auto code = static_cast<uint8_t>(byte);
    Shape shape(code % 8, 2);
    if (code >= 64 && !shape.empty()) shape[code / 8 % shape.size()] = code / 64 % 2;
    if (shape.size() < 5) operands.push_back(ones(shape));
  }
  if (operands.empty()) (void)Device(bytes.substr(3));
  (void)einsum(bytes.substr(3), operands);
}

}  // namespace reel::fuzz
