// A stand-in for cuDNN's backend API. It computes from the descriptors' dimensions and strides alone.
//
// Its heuristic puts engines first that must be passed over, and that fail if they are run. Like the real one it has
// no fused engine for every shape: here, only where the channels are a multiple of 8. With SIMULATOR_RIVAL it
// also has a last engine that is fit to use, and is the fastest by the made-up clock. That one has a knob, whose value is
// SIMULATOR_RIVAL's. A fused ReLU turns NaN into 0 unless its engine promises otherwise, as with SIMULATOR_STRICT_NAN all do.
#include <cudnn_graph.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdio>
#include <cstring>

#include "simulator.h"

using namespace simulator;
using Name = cudnnBackendAttributeName_t;

struct cudnnContext { cudaStream_t stream = nullptr; };

namespace {

struct Descriptor {
    cudnnBackendDescriptorType_t kind;
    std::map<Name, std::string> attributes;
    bool finalized = false, has_run = false;

    template <class T> std::vector<T> list(Name name) const {
        if (!attributes.count(name)) fail("attribute " + std::to_string(name) + " was not set");
        const T* values = reinterpret_cast<const T*>(attributes.at(name).data());
        return std::vector<T>(values, values + attributes.at(name).size() / sizeof(T));
    }
    template <class T> T one(Name name) const { return list<T>(name).at(0); }
    template <class T> void set(Name name, T value) { attributes[name].assign(reinterpret_cast<char*>(&value), sizeof value); }
    const Descriptor& part(Name name) const { return *one<Descriptor*>(name); }
};

enum Engine : int64_t { ROUNDS_INPUTS, UNREPEATABLE, GREEDY, TENSOR_CORES, PLAIN, RIVAL };
constexpr int64_t WORKSPACE_BYTES = 1001;

size_t size_of(cudnnBackendAttributeType_t type) {
    if (type == CUDNN_TYPE_BOOLEAN || type == CUDNN_TYPE_CHAR) return 1;
    const bool wide = type == CUDNN_TYPE_INT64 || type == CUDNN_TYPE_HANDLE || type == CUDNN_TYPE_VOID_PTR || type == CUDNN_TYPE_BACKEND_DESCRIPTOR;
    return wide ? 8 : 4;
}

// A tensor's values, densely, with its second axis last.
struct Tensor {
    int64_t id;
    std::vector<int64_t> sides, strides;
    cudnnDataType_t type;
    bool is_virtual;
    std::vector<float> values;

    explicit Tensor(const Descriptor& tensor)
        : id(tensor.one<int64_t>(CUDNN_ATTR_TENSOR_UNIQUE_ID)), sides(tensor.list<int64_t>(CUDNN_ATTR_TENSOR_DIMENSIONS)),
          strides(tensor.list<int64_t>(CUDNN_ATTR_TENSOR_STRIDES)),
          type(tensor.one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE)),
          is_virtual(tensor.one<char>(CUDNN_ATTR_TENSOR_IS_VIRTUAL)), values(sides.at(0) * sides.at(1) * sides.at(2) * sides.at(3)) {
        require(tensor.one<int64_t>(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT) == 16, "a tensor does not declare 16-byte alignment");
    }

    // An axis of length 1 is broadcast.
    float* at(int64_t n, int64_t h, int64_t w) { return &values[((n % sides[0] * sides[2] + h % sides[2]) * sides[3] + w % sides[3]) * sides[1]]; }

    void transfer(char* memory, bool storing) {
        int64_t last = 0, size = type == CUDNN_DATA_FLOAT ? 4 : 2;
        for (int axis = 0; axis < 4; ++axis) last += (sides[axis] - 1) * strides[axis];
        require_device_memory(memory, (last + 1) * size);
        require(reinterpret_cast<uintptr_t>(memory) % 16 == 0, "a tensor is less aligned than it declares");
        float* value = values.data();
        for (int64_t pixel = 0; pixel < sides[0] * sides[2] * sides[3]; ++pixel) {
            const int64_t start = pixel / sides[3] / sides[2] * strides[0] + pixel / sides[3] % sides[2] * strides[2] + pixel % sides[3] * strides[3];
            for (int64_t c = 0; c < sides[1]; ++c, ++value) {
                char* element = memory + (start + c * strides[1]) * size;
                uint16_t* half = reinterpret_cast<uint16_t*>(element);
                if (size == 4 && storing) *reinterpret_cast<float*>(element) = *value;
                else if (size == 4) *value = *reinterpret_cast<float*>(element);
                else if (storing) *half = type == CUDNN_DATA_HALF ? to_f16(*value) : to_bf16(*value);
                else *value = type == CUDNN_DATA_HALF ? from_f16(*half) : from_bf16(*half);
            }
        }
    }
};

// One run of a graph.
struct Run {
    bool keeps_nan;
    std::map<int64_t, char*> addresses;
    std::map<int64_t, std::vector<float>> intermediates;

    Tensor read(const Descriptor& descriptor) {
        Tensor tensor(descriptor);
        if (tensor.is_virtual) tensor.values = intermediates.at(tensor.id);
        else tensor.transfer(addresses.at(tensor.id), false);
        return tensor;
    }

    void write(Tensor& tensor) {
        if (tensor.is_virtual) intermediates[tensor.id] = tensor.values;
        else tensor.transfer(addresses.at(tensor.id), true);
    }

    // `names` are the attributes of x, w, y, the window, alpha and beta; `result` is 0, 1 or 2 for x, w or y.
    void convolve(const Descriptor& operation, std::array<Name, 6> names, int result) {
        const auto operand = [&](int index) { return index == result ? Tensor(operation.part(names[index])) : read(operation.part(names[index])); };
        Tensor x = operand(0), w = operand(1), y = operand(2);
        const Descriptor& window = operation.part(names[3]);
        const auto stride = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_FILTER_STRIDES), before = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_PRE_PADDINGS);
        const auto after = window.list<int64_t>(CUDNN_ATTR_CONVOLUTION_POST_PADDINGS);
        require(operation.one<float>(names[4]) == 1 && operation.one<float>(names[5]) == 0, "alpha and beta that are not simulated");
        require(window.one<cudnnConvolutionMode_t>(CUDNN_ATTR_CONVOLUTION_CONV_MODE) == CUDNN_CROSS_CORRELATION, "the filter would be flipped");
        require(window.one<cudnnDataType_t>(CUDNN_ATTR_CONVOLUTION_COMP_TYPE) == CUDNN_DATA_FLOAT, "sums must be f32");
        require(x.sides[0] == y.sides[0] && x.sides[1] == w.sides[1] && w.sides[0] == y.sides[1], "the channels or batches differ");
        for (int axis = 0; axis < 2; ++axis) {
            require(y.sides[2 + axis] == (x.sides[2 + axis] + before.at(axis) + after.at(axis) - w.sides[2 + axis]) / stride.at(axis) + 1, "wrong output size");
        }
        const int64_t channels = x.sides[1], taps = w.sides[2] * w.sides[3];
        for (int64_t pixel = 0; pixel < y.sides[0] * y.sides[2] * y.sides[3]; ++pixel) {
            const int64_t n = pixel / y.sides[3] / y.sides[2], p = pixel / y.sides[3] % y.sides[2], q = pixel % y.sides[3];
            for (int64_t tap = 0; tap < taps; ++tap) {
                const int64_t h = p * stride[0] + tap / w.sides[3] - before[0], v = q * stride[1] + tap % w.sides[3] - before[1];
                if (h < 0 || h >= x.sides[2] || v < 0 || v >= x.sides[3]) continue;
                float *input = x.at(n, h, v), *output = y.at(n, p, q);
                for (int64_t k = 0; k < y.sides[1]; ++k) {
                    float *weights = &w.values[(k * taps + tap) * channels], sum = 0, dy = output[k];
                    if (result == 0) for (int64_t c = 0; c < channels; ++c) input[c] += dy * weights[c];
                    if (result == 1) for (int64_t c = 0; c < channels; ++c) weights[c] += dy * input[c];
                    if (result == 2) for (int64_t c = 0; c < channels; ++c) sum += input[c] * weights[c];
                    output[k] += sum;
                }
            }
        }
        write(result == 0 ? x : result == 1 ? w : y);
    }

    void pointwise(const Descriptor& operation) {
        const auto mode = operation.part(CUDNN_ATTR_OPERATION_POINTWISE_PW_DESCRIPTOR).one<cudnnPointwiseMode_t>(CUDNN_ATTR_POINTWISE_MODE);
        Tensor x = read(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_XDESC)), y(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_YDESC));
        require(x.sides == y.sides && (mode == CUDNN_POINTWISE_ADD || mode == CUDNN_POINTWISE_RELU_FWD), "a pointwise op that is not simulated");
        if (mode == CUDNN_POINTWISE_ADD) {
            Tensor other = read(operation.part(CUDNN_ATTR_OPERATION_POINTWISE_BDESC));
            for (int64_t i = 0; i < int64_t(y.values.size()); ++i) {
                const int64_t pixel = i / y.sides[1];
                y.values[i] = x.values[i] + other.at(pixel / y.sides[3] / y.sides[2], pixel / y.sides[3] % y.sides[2], pixel % y.sides[3])[i % other.sides[1]];
            }
        } else {
            std::transform(x.values.begin(), x.values.end(), y.values.begin(), [&](float value) { return keeps_nan && value != value ? value : std::fmax(value, 0.0f); });
        }
        write(y);
    }

    void operate(const Descriptor& operation) {
#define NAMES(pass, x, w, y) \
    {pass##_##x, pass##_##w, pass##_##y, pass##_CONV_DESC, pass##_ALPHA, pass##_BETA}
        switch (operation.kind) {
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR:
            return convolve(operation, NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD, X, W, Y), 2);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR:
            return convolve(operation, NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA, DX, W, DY), 0);
        case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR:
            return convolve(operation, NAMES(CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER, X, DW, DY), 1);
        default:
            return pointwise(operation);
        }
    }
};

const Descriptor& engine_of(const Descriptor& plan) { return plan.part(CUDNN_ATTR_EXECUTION_PLAN_ENGINE_CONFIG); }

bool has_engines(const Descriptor& graph) {
    const auto operations = graph.list<Descriptor*>(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    return operations.size() == 1 || Tensor(operations[0]->part(CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_Y)).sides[1] % 8 == 0;
}

// The first operation's attributes that are tensors all have the graph's type, but for an f32 intermediate.
bool is_16_bit(const Descriptor& graph) {
    const Descriptor& first = graph.part(CUDNN_ATTR_OPERATIONGRAPH_OPS);
    for (Name name : {CUDNN_ATTR_OPERATION_CONVOLUTION_FORWARD_X, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_DATA_DY, CUDNN_ATTR_OPERATION_CONVOLUTION_BWD_FILTER_X}) {
        if (first.attributes.count(name)) return first.part(name).one<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE) != CUDNN_DATA_FLOAT;
    }
    fail("a graph must start with a convolution");
}

}  // namespace

size_t cudnnGetVersion() { return CUDNN_VERSION; }
size_t cudnnGetCudartVersion() { return std::stol(setting("SIMULATOR_DRIVER", "13000")) / 1000 * 1000; }
void cudnnGetLastErrorString(char* message, size_t size) { std::snprintf(message, size, "simulated error"); }
cudnnStatus_t cudnnCreate(cudnnHandle_t* handle) { return require_context(), note("cudnn handle"), *handle = new cudnnContext, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnDestroy(cudnnHandle_t handle) { return require_context(), delete handle, CUDNN_STATUS_SUCCESS; }
cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t stream) { return handle->stream = stream, CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t kind, cudnnBackendDescriptor_t* descriptor) {
    return *descriptor = new Descriptor{kind, {}}, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor) { return delete static_cast<Descriptor*>(descriptor), CUDNN_STATUS_SUCCESS; }

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t raw, Name name, cudnnBackendAttributeType_t type, int64_t count, const void* values) {
    Descriptor& descriptor = *static_cast<Descriptor*>(raw);
    require(!descriptor.finalized, "a finalized descriptor is changed");
    descriptor.attributes[name].assign(static_cast<const char*>(values), count * size_of(type));
    if (type == CUDNN_TYPE_BACKEND_DESCRIPTOR) {
        for (Descriptor* part : descriptor.list<Descriptor*>(name)) require(part->finalized, "a part is not finalized");
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t raw) {
    Descriptor& descriptor = *static_cast<Descriptor*>(raw);
    if (descriptor.kind == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR) {
        require_context();
        const bool greedy = engine_of(descriptor).one<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == GREEDY;
        descriptor.set(CUDNN_ATTR_EXECUTION_PLAN_WORKSPACE_SIZE, greedy ? int64_t(1) << 40 : WORKSPACE_BYTES);
    } else if (descriptor.kind == CUDNN_BACKEND_DEVICEPROP_DESCRIPTOR) {
        descriptor.attributes[CUDNN_ATTR_DEVICEPROP_JSON_REPRESENTATION] = std::string(R"({"deviceName":"simulated card"})") + '\0';
    }
    return descriptor.finalized = true, CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t const raw, Name name, cudnnBackendAttributeType_t type, int64_t room, int64_t* count, void* values) {
    const Descriptor& descriptor = *static_cast<Descriptor*>(raw);
    require(descriptor.finalized, "a descriptor is read before it is finalized");
    Descriptor** children = static_cast<Descriptor**>(values);
    if (name == CUDNN_ATTR_ENGINEHEUR_RESULTS) {
        Descriptor* graph = descriptor.one<Descriptor*>(CUDNN_ATTR_ENGINEHEUR_OPERATION_GRAPH);
        *count = has_engines(*graph) ? std::min<int64_t>(room, RIVAL + !setting("SIMULATOR_RIVAL").empty()) : 0;
        const cudnnBackendNumericalNote_t notes[] = {CUDNN_NUMERICAL_NOTE_DOWN_CONVERT_INPUTS, CUDNN_NUMERICAL_NOTE_NONDETERMINISTIC, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP,
                                                     CUDNN_NUMERICAL_NOTE_TENSOR_CORE, CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP,
                                                     is_16_bit(*graph) ? CUDNN_NUMERICAL_NOTE_TENSOR_CORE : CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP};
        for (int64_t engine = 0; engine < *count; ++engine) {
            children[engine]->set(CUDNN_ATTR_ENGINE_GLOBAL_INDEX, engine);
            children[engine]->set(CUDNN_ATTR_ENGINE_OPERATION_GRAPH, graph);
            const auto promise = setting("SIMULATOR_STRICT_NAN").empty() ? notes[engine] : CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP;
            children[engine]->set(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE, std::array{notes[engine], promise});
            children[engine]->set(CUDNN_ATTR_ENGINE_BEHAVIOR_NOTE, CUDNN_BEHAVIOR_NOTE_SUPPORTS_CUDA_GRAPH_NATIVE_API);
            children[engine]->finalized = true;
        }
    } else if (name == CUDNN_ATTR_ENGINECFG_KNOB_CHOICES) {
        *count = descriptor.one<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX) == RIVAL;
        if (*count == 0) return CUDNN_STATUS_SUCCESS;
        children[0]->set(CUDNN_ATTR_KNOB_CHOICE_KNOB_TYPE, CUDNN_KNOB_TYPE_TILE_SIZE);
        children[0]->set(CUDNN_ATTR_KNOB_CHOICE_KNOB_VALUE, int64_t(std::stol(setting("SIMULATOR_RIVAL"))));
        children[0]->finalized = true;
    } else if (name == CUDNN_ATTR_ENGINECFG_ENGINE) {
        *count = 1, *children[0] = descriptor;
    } else {
        const std::vector<char> bytes = descriptor.list<char>(name);
        *count = bytes.size() / size_of(type);
        if (room > 0) std::memcpy(values, bytes.data(), std::min(room, *count) * size_of(type));
    }
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t raw_plan, cudnnBackendDescriptor_t raw_pack) {
    Descriptor &plan = *static_cast<Descriptor*>(raw_plan), &pack = *static_cast<Descriptor*>(raw_pack);
    const Descriptor* graph = &engine_of(plan).part(CUDNN_ATTR_ENGINE_OPERATION_GRAPH);
    const int64_t engine = engine_of(plan).one<int64_t>(CUDNN_ATTR_ENGINE_GLOBAL_INDEX);
    require(engine == RIVAL || engine == (is_16_bit(*graph) ? TENSOR_CORES : PLAIN), "the wrong engine was chosen");
    note("launch");
    require(plan.has_run || !is_capturing(handle->stream), "a plan is captured before its warm-up run");
    plan.has_run = true;
    const auto ids = pack.list<int64_t>(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
    const auto pointers = pack.list<char*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS);
    require(ids.size() == pointers.size(), "the tensors and their addresses differ in number");
    const auto notes = engine_of(plan).list<cudnnBackendNumericalNote_t>(CUDNN_ATTR_ENGINE_NUMERICAL_NOTE);
    const bool keeps_nan = std::count(notes.begin(), notes.end(), CUDNN_NUMERICAL_NOTE_STRICT_NAN_PROP) > 0;
    if (is_broken(handle->stream)) return CUDNN_STATUS_EXECUTION_FAILED;
    const auto compute = [=, workspace = pack.one<char*>(CUDNN_ATTR_VARIANT_PACK_WORKSPACE)] {
        require_device_memory(workspace, WORKSPACE_BYTES);
        std::memset(workspace, 0xff, WORKSPACE_BYTES);
        note("run cudnn " + std::to_string(engine));
        spend(engine == RIVAL ? 2e-3 : 5e-3);
        if (is_idle()) return;
        Run run{keeps_nan, {}, {}};
        for (size_t i = 0; i < ids.size(); ++i) run.addresses[ids[i]] = pointers[i];
        for (const Descriptor* operation : graph->list<Descriptor*>(CUDNN_ATTR_OPERATIONGRAPH_OPS)) run.operate(*operation);
    };
    enqueue(handle->stream, Work{compute, nullptr, true});
    return CUDNN_STATUS_SUCCESS;
}
