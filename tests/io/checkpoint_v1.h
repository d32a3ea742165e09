#pragma once

#include <string_view>

// A checkpoint as release 0.1 wrote it, in format version 1. Every later release must open it: never regenerate it.
namespace reel::testing {

inline constexpr std::string_view checkpoint_v1_header =
    R"({"__metadata__":{"format":"pt","reel.checkpoint":"1","reel.random.offset":"28","reel.random.seed":"0",
"reel.step":"4"},
"tally.total":{"dtype":"F32","shape":[],"data_offsets":[232,236]},
"model.weight":{"dtype":"F32","shape":[1, 2],"data_offsets":[236,244]},
"model.bias":{"dtype":"F32","shape":[1],"data_offsets":[244,248]},
"optimizer.param_groups.0.size":{"dtype":"I64","shape":[],"data_offsets":[0,8]},
"optimizer.param_groups.0.lr":{"dtype":"F64","shape":[],"data_offsets":[8,16]},
"optimizer.param_groups.0.beta1":{"dtype":"F64","shape":[],"data_offsets":[16,24]},
"optimizer.param_groups.0.beta2":{"dtype":"F64","shape":[],"data_offsets":[24,32]},
"optimizer.param_groups.0.eps":{"dtype":"F64","shape":[],"data_offsets":[32,40]},
"optimizer.param_groups.0.weight_decay":{"dtype":"F64","shape":[],"data_offsets":[40,48]},
"optimizer.param_groups.0.amsgrad":{"dtype":"F64","shape":[],"data_offsets":[48,56]},
"optimizer.param_groups.0.maximize":{"dtype":"F64","shape":[],"data_offsets":[56,64]},
"optimizer.param_groups.0.decoupled_weight_decay":{"dtype":"F64","shape":[],"data_offsets":[64,72]},
"optimizer.param_groups.0.initial_lr":{"dtype":"F64","shape":[],"data_offsets":[72,80]},
"optimizer.state.0.exp_avg":{"dtype":"F32","shape":[1, 2],"data_offsets":[248,256]},
"optimizer.state.0.exp_avg_sq":{"dtype":"F32","shape":[1, 2],"data_offsets":[256,264]},
"optimizer.state.0.step":{"dtype":"I64","shape":[],"data_offsets":[80,88]},
"optimizer.state.1.exp_avg":{"dtype":"F32","shape":[1],"data_offsets":[264,268]},
"optimizer.state.1.exp_avg_sq":{"dtype":"F32","shape":[1],"data_offsets":[268,272]},
"optimizer.state.1.step":{"dtype":"I64","shape":[],"data_offsets":[88,96]},
"schedule.last_epoch":{"dtype":"I64","shape":[],"data_offsets":[96,104]},
"schedule.last_lr.0":{"dtype":"F64","shape":[],"data_offsets":[104,112]},
"schedule.base_lrs.0":{"dtype":"F64","shape":[],"data_offsets":[112,120]},
"scaler.scale":{"dtype":"F32","shape":[],"data_offsets":[272,276]},
"scaler.growth_factor":{"dtype":"F64","shape":[],"data_offsets":[120,128]},
"scaler.backoff_factor":{"dtype":"F64","shape":[],"data_offsets":[128,136]},
"scaler.growth_interval":{"dtype":"I64","shape":[],"data_offsets":[136,144]},
"scaler._growth_tracker":{"dtype":"I64","shape":[],"data_offsets":[144,152]},
"average.decay":{"dtype":"F64","shape":[],"data_offsets":[152,160]},
"average.average.weight":{"dtype":"F32","shape":[1, 2],"data_offsets":[276,284]},
"average.step.weight":{"dtype":"I64","shape":[],"data_offsets":[160,168]},
"average.average.bias":{"dtype":"F32","shape":[1],"data_offsets":[284,288]},
"average.step.bias":{"dtype":"I64","shape":[],"data_offsets":[168,176]},
"loader.seed":{"dtype":"I64","shape":[],"data_offsets":[176,184]},
"loader.epoch":{"dtype":"I64","shape":[],"data_offsets":[184,192]},
"loader.position":{"dtype":"I64","shape":[],"data_offsets":[192,200]},
"loader.samples":{"dtype":"I64","shape":[],"data_offsets":[200,208]},
"loader.batch_size":{"dtype":"I64","shape":[],"data_offsets":[208,216]},
"loader.shuffle":{"dtype":"I64","shape":[],"data_offsets":[216,224]},
"loader.drop_last":{"dtype":"I64","shape":[],"data_offsets":[224,232]}})";

inline constexpr std::string_view checkpoint_v1_data_in_hex =
    "02000000000000009a9999999999a93fcdccccccccccec3f2b8716d9cef7ef3f3a8c30e28e79453e7b14ae47e17a843f0000000000000000"
    "0000000000000000000000000000f03f9a9999999999b93f0400000000000000040000000000000004000000000000009a9999999999a93f"
    "9a9999999999b93f0000000000000040000000000000e03f030000000000000001000000000000002b8716d9cef7ef3f0400000000000000"
    "0400000000000000d48472e45296a23a01000000000000000100000000000000060000000000000002000000000000000100000000000000"
    "0000000000000000b069d43fa199f2be821e533e90e2aa3e635ce13eb09cbd3ea7811e3c8690d93bcdf1bc3ea0f3d63b00000048d4fb78be"
    "a7c8df3e7f10113f";

}  // namespace reel::testing
