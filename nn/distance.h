#pragma once

#include "reel/nn/module.h"
#include "reel/ops/distance/distance.h"
#include "reel/ops/reduce/reduce.h"

// The ops that compare two batches of vectors, as layers.
namespace reel::nn {

struct PairwiseDistance : Callable<PairwiseDistance> {
  PairwiseDistanceOptions options;

  explicit PairwiseDistance(const PairwiseDistanceOptions& given = {}) : options(given) {}
  [[nodiscard]] Tensor forward(const Tensor& x1, const Tensor& x2) const { return pairwise_distance(x1, x2, options); }
};

struct CosineSimilarity : Callable<CosineSimilarity> {
  CosineSimilarityOptions options;

  explicit CosineSimilarity(const CosineSimilarityOptions& given = {}) : options(given) {}
  [[nodiscard]] Tensor forward(const Tensor& x1, const Tensor& x2) const { return cosine_similarity(x1, x2, options); }
};

}  // namespace reel::nn
