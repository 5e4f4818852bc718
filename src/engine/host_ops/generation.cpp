// BeamSearch, GreedySearch and WhisperBeamSearch. The host runs the loop and chooses the tokens,
// and the subgraphs and their KV caches stay on the device.
//
// A command has one body, so the encoder becomes a node of its own. The subgraphs' inputs are told
// apart by the names that ONNX Runtime prescribes.
#include <algorithm>
#include <cstring>

#include "base/checked.h"
#include "base/dtype.h"
#include "base/text.h"
#include "engine/host_ops/host_kernel.h"
#include "engine/host_ops/search.h"
#include "onnx/ops/families.h"

namespace subito::engine {
namespace {

using Named = std::map<std::string, Tensor, std::less<>>;

/// The inputs of WhisperBeamSearch. The other two operators have some of them.
enum Input : size_t {
  kPrompt,
  kMaxLength,
  kMinLength,
  kBeams,
  kReturned,
  kLengthPenalty,
  kRepetitionPenalty,
  kVocabularyMask,
  kFirstTokenMask,
  kAttentionMask,
  kDecoderPrompt,
  kLogitsProcessor,
  kCrossHeads,
  kExtraTokens,
  kTemperature,
  kEncoded,  ///< Ours: the encoder's outputs, as a sequence.
};
constexpr Input kGreedyInputs[] = {
    kPrompt,         kMaxLength,      kMinLength,    kRepetitionPenalty,
    kVocabularyMask, kFirstTokenMask, kAttentionMask};
/// ONNX Runtime's bounds.
constexpr int64_t kLongest = 16384;
constexpr int64_t kMostBeams = 128;

int64_t token_attribute(const HostNode& node, std::string_view name) {
  return node.node().attribute<int64_t>(name, -1);
}

Tensor to_tensor(const std::vector<Tokens>& rows) {
  Tokens all;
  for (const Tokens& row : rows) all.insert(all.end(), row.begin(), row.end());
  return make_tensor(DType::Int32, {std::ssize(rows), std::ssize(rows.front())}, all);
}

std::vector<Tokens> token_rows(HostNode& node, Input input) {
  const Tensor& tensor = node.read(input);
  if (!is_integer(tensor.dtype()) || tensor.shape().size() != 2 || tensor.size() == 0 ||
      tensor.shape()[0] != node.tensor(kPrompt).shape()[0]) {
    fail(ErrorCode::InvalidArgument,
         "its input {} is {}{}, but must have a row of integers for each prompt",
         static_cast<size_t>(input), to_string(tensor.dtype()), to_string(tensor.shape()));
  }
  const Tokens all = to_ints(tensor);
  std::vector<Tokens> rows;
  for (auto row = all.begin(); row != all.end(); row += tensor.shape()[1])
    rows.emplace_back(row, row + tensor.shape()[1]);
  return rows;
}

/// As given, or else 0 for padding. An encoder's input may end in that token, so there only the
/// padding in front counts.
std::vector<Tokens> attention_mask(HostNode& node, bool for_encoder) {
  if (node.has_input(kAttentionMask)) return token_rows(node, kAttentionMask);
  std::vector<Tokens> rows = token_rows(node, kPrompt);
  for (Tokens& row : rows) {
    bool has_begun = false;
    for (int64_t& token : row) {
      has_begun = token != token_attribute(node, "pad_token_id") || (for_encoder && has_begun);
      token = has_begun ? 1 : 0;
    }
  }
  return rows;
}

std::vector<Tokens> decoder_prompts(HostNode& node) {
  const std::vector<int64_t>& shape = node.tensor(kPrompt).shape();
  if (shape.empty() || shape[0] == 0) fail(ErrorCode::InvalidArgument, "it has no prompt");
  if (node.has_input(kDecoderPrompt)) return token_rows(node, kDecoderPrompt);
  const int64_t start = token_attribute(node, "decoder_start_token_id");
  return start < 0 ? token_rows(node, kPrompt) : std::vector(shape[0], Tokens{start});
}

SlotValue argument(const Tensor& tensor, const onnx::Port& port) {
  SlotValue held{tensor};
  const std::vector<DeclaredAxis> shape = port.info.shape.value_or(std::vector<DeclaredAxis>());
  for (size_t axis = 0; axis < std::min(shape.size(), tensor.shape().size()); ++axis) {
    if (std::holds_alternative<int64_t>(shape[axis])) held.fixed_axes |= 1U << axis;
  }
  if (port.has_dtype && port.info.dtype != tensor.dtype() && on_host(tensor) &&
      is_integer(tensor.dtype())) {
    held.value = make_tensor(port.info.dtype, tensor.shape(), to_ints(tensor));
  }
  return held;
}

Sequence call(HostNode& node, const Named& arguments) {
  std::vector<SlotValue> ordered;
  for (const onnx::Port& port : node.node().subgraph("body").inputs) {
    const auto found = arguments.find(port.info.name);
    if (found == arguments.end()) {
      fail(ErrorCode::NotImplemented, "a subgraph with the input {} is not supported",
           quote(port.info.name));
    }
    ordered.push_back(argument(found->second, port));
  }
  Sequence results;
  for (const SlotValue& result : node.call(std::move(ordered)))
    results.push_back(as_tensor(result.value));
  return results;
}

void encode(HostNode& node) {
  const Tensor prompts = to_tensor(decoder_prompts(node));
  Named arguments{{"encoder_input_ids", node.tensor(kPrompt)}, {"decoder_input_ids", prompts}};
  arguments["audio_features"] = node.tensor(kPrompt);
  if (is_integer(node.tensor(kPrompt).dtype())) {
    arguments["encoder_attention_mask"] = to_tensor(attention_mask(node, true));
  }
  node.set(0, {call(node, arguments)});
}

/// These indices of an axis, in this order.
Tensor take_rows(Frame& frame, const Tensor& tensor, size_t axis,
                 const std::vector<int64_t>& rows) {
  const std::span<const int64_t> shape = tensor.shape();
  if (shape.size() <= axis || std::ranges::max(rows) >= shape[axis]) {
    fail(ErrorCode::InvalidModel, "a subgraph gives a tensor of shape {}, which lacks rows",
         to_string(shape));
  }
  if (std::ssize(rows) == shape[axis] &&
      std::ranges::adjacent_find(rows, std::greater_equal()) == rows.end()) {
    return tensor;
  }
  std::vector<int64_t> taken = tensor.shape();
  taken[axis] = std::ssize(rows);
  Tensor result = frame.allocate(tensor.dtype(), taken);
  const size_t width = checked_product(shape.subspan(axis + 1)) * element_size(tensor.dtype());
  const auto outer = static_cast<size_t>(checked_product(shape.first(axis)));
  for (size_t row = 0; row < rows.size(); ++row) {
    frame.copy(
        tensor, result,
        {width, outer, rows[row] * width, shape[axis] * width, row * width, rows.size() * width});
  }
  return result;
}

Tensor zeros(DType dtype, std::vector<int64_t> shape) {
  if (dtype == DType::String) fail(ErrorCode::InvalidModel, "a cache cannot hold strings");
  Tensor tensor(dtype, std::move(shape));
  std::memset(tensor.data(), 0, tensor.byte_size());
  return tensor;
}

/// The decoder, and what it carries from token to token.
class Decoder {
 public:
  /// `encoded` names the encoder's outputs, if there is one.
  Decoder(HostNode& node, const std::vector<std::string>& encoded, int64_t beams,
          int64_t max_length)
      : node_(node), body_(node.node().subgraph("body")), is_gpt_(encoded.empty()), beams_(beams) {
    for (int64_t row = 0; row < node.tensor(kPrompt).shape()[0] * beams; ++row)
      prompt_of_.push_back(row / beams);
    for (const onnx::Port& port : body_.inputs) {
      const std::string& name = port.info.name;
      if (name == "past_sequence_length") capacity_ = max_length;
      if (name.starts_with("past_") && name != "past_sequence_length" &&
          name.find("cross") == std::string::npos) {
        caches_.push_back(&port);
      }
    }
    if (body_.inputs.empty() || body_.outputs.size() <= caches_.size()) {
      fail(ErrorCode::InvalidModel,
           "its decoder must take tokens, and give the logits and each cache");
    }
    if (is_gpt_) {
      start_prompts();
    } else {
      take_encoded(encoded);
    }
    for (const onnx::Port* port : caches_) {
      Tensor& cache = arguments_.try_emplace(port->info.name, empty_cache(*port)).first->second;
      if (capacity_ > 0) cache = with_capacity(cache);
    }
  }

  /// The logits of the token after each row's, [rows, vocabulary].
  Tensor next_logits(const std::vector<Search::Hypothesis>& rows) {
    const int64_t length = std::ssize(rows[0].tokens);
    const int64_t cached = std::exchange(cached_, length);
    if (first_logits_) return last_position(*std::exchange(first_logits_, std::nullopt));
    const auto& declared = body_.inputs[0].info.shape;
    const bool wants_all = !is_gpt_ && declared && declared->size() == 2 &&
                           !std::holds_alternative<int64_t>(declared->back());
    std::vector<Tokens> fresh;
    for (const Search::Hypothesis& row : rows)
      fresh.emplace_back(row.tokens.begin() + (wants_all ? 0 : cached), row.tokens.end());
    arguments_[body_.inputs[0].info.name] = to_tensor(fresh);
    if (is_gpt_) place_tokens(fresh, cached == 0);
    if (capacity_ > 0) describe_buffers(cached);
    const Sequence results = call(node_, arguments_);
    for (size_t index = 0; index < caches_.size(); ++index)
      arguments_[caches_[index]->info.name] = results[1 + index];
    return last_position(results[0]);
  }

  void follow(const std::vector<int64_t>& parents) {
    for (const onnx::Port* port : caches_) {
      Tensor& cache = arguments_[port->info.name];
      cache = take_rows(node_.frame(), cache, is_gpt_ ? 1 : 0, parents);
    }
  }

 private:
  void start_prompts() {
    const std::vector<Tokens> mask = attention_mask(node_, false);
    for (const int64_t prompt : prompt_of_) mask_.push_back(mask[prompt]);
    next_positions_.resize(prompt_of_.size());
  }

  void take_encoded(const std::vector<std::string>& names) {
    const auto for_beams = [&](const Tensor& tensor) {
      return take_rows(node_.frame(), tensor, 0, prompt_of_);
    };
    if (is_integer(node_.tensor(kPrompt).dtype())) {
      arguments_["encoder_input_ids"] = for_beams(node_.tensor(kPrompt));
      arguments_["encoder_attention_mask"] = for_beams(to_tensor(attention_mask(node_, true)));
    }
    constexpr std::string_view kPresent = "present";
    for (size_t index = 0; index < names.size(); ++index) {
      const std::string& name = names[index];
      const Tensor tensor = for_beams(node_.sequence(kEncoded)[index]);
      if (name == "logits") first_logits_ = tensor;
      arguments_[name.starts_with(kPresent) ? "past" + name.substr(kPresent.size()) : name] =
          tensor;
    }
  }

  /// GPT-2's is [2, rows, heads, 0, head size], and the others' lack the first axis.
  Tensor empty_cache(const onnx::Port& port) const {
    if (arguments_.contains(port.info.name)) return {};
    const auto& shape = port.info.shape;
    const bool has_rank = shape && shape->size() == (is_gpt_ ? 5 : 4);
    const auto* heads = has_rank ? std::get_if<int64_t>(&shape->end()[-3]) : nullptr;
    const auto* size = has_rank ? std::get_if<int64_t>(&shape->back()) : nullptr;
    if (heads == nullptr || size == nullptr) {
      fail(ErrorCode::InvalidModel, "its decoder must declare the heads of {} and their size",
           quote(port.info.name));
    }
    std::vector<int64_t> sizes{std::ssize(prompt_of_), *heads, 0, *size};
    if (is_gpt_) sizes.insert(sizes.begin(), 2);
    return zeros(port.info.dtype, std::move(sizes));
  }

  Tensor with_capacity(const Tensor& cache) const {
    std::vector<int64_t> rest = cache.shape();
    if (rest.size() < 2 || rest.end()[-2] > capacity_) {
      fail(ErrorCode::InvalidModel, "a cache of shape {} does not fit max_length", to_string(rest));
    }
    rest.end()[-2] = capacity_ - rest.end()[-2];
    return concatenate(node_.frame(), Sequence{cache, zeros(cache.dtype(), rest)}, -2);
  }

  void place_tokens(std::vector<Tokens> positions, bool is_prompt) {
    for (size_t row = 0; row < positions.size(); ++row) {
      for (int64_t& token : positions[row]) {
        token = is_prompt && token == token_attribute(node_, "pad_token_id")
                    ? 0
                    : next_positions_[row]++;
      }
      if (!is_prompt) mask_[row].push_back(1);
    }
    arguments_["position_ids"] = to_tensor(positions);
    arguments_["attention_mask"] = to_tensor(mask_);
  }

  /// For a decoder whose caches have a fixed size. They are reordered, so each beam reads its own.
  void describe_buffers(int64_t cached) {
    arguments_["past_sequence_length"] = make_tensor(DType::Int32, {1}, Tokens{cached});
    arguments_["beam_width"] = make_tensor(DType::Int32, {1}, Tokens{beams_});
    if (arguments_.contains("cache_indirection")) return;
    std::vector<Tokens> own;
    for (int64_t row = 0; row < std::ssize(prompt_of_); ++row)
      own.emplace_back(capacity_, row % beams_);
    arguments_["cache_indirection"] =
        to_tensor(own).reshaped({std::ssize(own) / beams_, beams_, capacity_});
  }

  Tensor last_position(const Tensor& logits) const {
    const std::vector<int64_t>& shape = logits.shape();
    if (!is_float(logits.dtype()) || shape.size() != 3 || shape[0] != std::ssize(prompt_of_) ||
        shape[1] == 0) {
      fail(ErrorCode::InvalidModel,
           "the logits are {}{}, but must be floats of shape [{},tokens,vocabulary]",
           to_string(logits.dtype()), to_string(shape), prompt_of_.size());
    }
    // The logits may be padded past the vocabulary.
    const int64_t given = token_attribute(node_, "vocab_size");
    const Tensor last(logits.dtype(), {shape[0], given > 0 ? std::min(given, shape[2]) : shape[2]});
    const size_t size = element_size(logits.dtype());
    const size_t width = last.shape()[1] * size;
    const size_t position = shape[2] * size;
    node_.frame().copy(
        logits, last,
        {width, prompt_of_.size(), (shape[1] - 1) * position, shape[1] * position, 0, width});
    if (!on_host(logits)) {
      node_.frame().report(Observer::Movement::Wait, 0, kOmitted);
      node_.frame().context().synchronize();
      ++node_.frame().counters().readbacks;
    }
    return last.dtype() == DType::Float32
               ? last
               : make_tensor(DType::Float32, last.shape(), to_doubles(last));
  }

  HostNode& node_;
  const onnx::Graph& body_;
  const bool is_gpt_;
  const int64_t beams_;
  std::vector<int64_t> prompt_of_;  ///< By row.
  std::vector<const onnx::Port*> caches_;
  int64_t capacity_ = 0;  ///< Of the caches, if it is fixed.
  int64_t cached_ = 0;
  Named arguments_;
  std::optional<Tensor> first_logits_;  ///< From an encoder that also does the first step.
  std::vector<Tokens> mask_;
  Tokens next_positions_;
};

int64_t bounded(HostNode& node, Input input, std::string_view name, int64_t most) {
  const int64_t value = node.has_input(input) ? node.integer(input) : 1;
  if (value < 1 || value > most)
    fail(ErrorCode::InvalidArgument, "{} is {}, but must be 1 to {}", name, value, most);
  return value;
}

float real(HostNode& node, Input input) {
  if (!node.has_input(input)) return 1;
  if (!is_float(node.tensor(input).dtype()) || node.tensor(input).size() != 1) {
    fail(ErrorCode::InvalidArgument, "its input {} must be one float", static_cast<size_t>(input));
  }
  return static_cast<float>(to_doubles(node.read(input))[0]);
}

SearchSettings read_settings(HostNode& node) {
  const auto token = [&](std::string_view name) { return token_attribute(node, name); };
  const auto mask = [&](Input input) {
    if (!node.has_input(input)) return Tokens();
    if (!is_integer(node.tensor(input).dtype()))
      fail(ErrorCode::InvalidModel, "a mask must hold integers");
    return to_ints(node.read(input));
  };
  SearchSettings settings{.is_greedy = node.node().op_type == "GreedySearch",
                          .end_token = node.node().attribute<int64_t>("eos_token_id"),
                          .pad_token = node.node().attribute<int64_t>("pad_token_id"),
                          .beams = bounded(node, kBeams, "num_beams", kMostBeams),
                          .min_length = node.has_input(kMinLength) ? node.integer(kMinLength) : 0,
                          .no_repeat_ngram_size = token("no_repeat_ngram_size"),
                          .early_stopping = token("early_stopping") > 0,
                          .length_penalty = real(node, kLengthPenalty),
                          .repetition_penalty = real(node, kRepetitionPenalty),
                          .temperature = real(node, kTemperature),
                          .vocabulary_mask = mask(kVocabularyMask),
                          .first_token_mask = mask(kFirstTokenMask)};
  if (!(settings.repetition_penalty > 0) || !(settings.temperature >= 0)) {
    fail(ErrorCode::InvalidArgument,
         "repetition_penalty must be positive, and temperature not negative");
  }
  if (settings.temperature == 0) settings.temperature = 1;
  if (node.has_input(kLogitsProcessor) && node.integer(kLogitsProcessor) == 1) {
    settings.timestamps = {token("beginning_timestamp_token_id"),
                           {token("no_timestamps_token_id"), token("start_of_lm_token_id")},
                           {token("decoder_start_token_id"), token("translate_token_id"),
                            token("transcribe_token_id")}};
  }
  return settings;
}

void generate(HostNode& node, const std::vector<std::string>& encoded, bool wants_scores) {
  const SearchSettings settings = read_settings(node);
  const int64_t max_length = bounded(node, kMaxLength, "max_length", kLongest);
  const int64_t returned = bounded(node, kReturned, "num_return_sequences", settings.beams);
  const std::vector<Tokens> prompts =
      encoded.empty() ? token_rows(node, kPrompt) : decoder_prompts(node);
  const int64_t steps = max_length - std::ssize(prompts[0]);
  if (steps < 1) {
    fail(ErrorCode::InvalidArgument, "max_length is {}, but the prompt has {} tokens", max_length,
         prompts[0].size());
  }
  Decoder decoder(node, encoded, settings.beams, max_length);
  Search search(settings, prompts);
  Sequence all_scores;
  for (int64_t step = 0; step < steps && !search.is_done(); ++step) {
    const Tensor scores = decoder.next_logits(search.rows());
    decoder.follow(search.advance(scores.values<float>()));
    if (wants_scores)
      all_scores.push_back(
          scores.reshaped({std::ssize(prompts), settings.beams, scores.shape()[1]}));
  }
  std::vector<Tokens> sequences;
  std::vector<double> scores;
  for (const auto& best : std::move(search).finish()) {
    for (const Search::Hypothesis& it : std::span(best).first(returned)) {
      sequences.emplace_back(it.tokens).resize(max_length, settings.pad_token);
      scores.push_back(it.score);
    }
  }
  if (settings.is_greedy) return node.set(0, {to_tensor(sequences)});
  const DType dtype =
      node.has_input(kLengthPenalty) ? node.tensor(kLengthPenalty).dtype() : DType::Float32;
  node.set(0, {to_tensor(sequences).reshaped({std::ssize(prompts), returned, max_length})});
  node.set(1, {make_tensor(dtype, {std::ssize(prompts), returned}, scores)});
  if (!wants_scores) return;
  all_scores.resize(steps, zeros(DType::Float32, all_scores[0].shape()));
  if (dtype != DType::Float32) {
    for (Tensor& it : all_scores) it = make_tensor(dtype, it.shape(), to_doubles(it));
  }
  node.set(2, {stack(node.frame(), std::move(all_scores), 0)});
}

void set_up(NodeSetup& setup) {
  onnx::Node& node = setup.node;
  if (node.op_type == "GreedySearch") {
    std::vector<Slot> spread(kEncoded, kOmitted);
    for (size_t at = 0; at < std::min(node.inputs.size(), std::size(kGreedyInputs)); ++at) {
      spread[kGreedyInputs[at]] = node.inputs[at];
    }
    node.inputs = spread;
  }
  node.inputs.resize(kEncoded, kOmitted);
  const auto has_output = [&](size_t at) {
    return at < node.outputs.size() && node.outputs[at] != kOmitted;
  };
  if (has_output(3) || has_output(4) || node.inputs[kExtraTokens] != kOmitted) {
    fail(ErrorCode::NotImplemented,
         "cross_qk, non_speech_probs and extra_decoding_ids are not supported");
  }
  // `init_decoder` is dropped: it only does the decoder's first step with less work.
  onnx::Graph decoder = node.subgraph("decoder");
  std::vector<std::string> encoded;
  if (node.attribute<int64_t>("model_type", 0) != 0) {
    const onnx::Graph& encoder = node.subgraph("encoder");
    for (const onnx::Port& port : encoder.outputs) encoded.push_back(port.info.name);
    if (encoded.empty()) fail(ErrorCode::InvalidModel, "its encoder has no output");
    const Slot results = setup.add_slot("encoder outputs");
    onnx::Node& first =
        setup.add_before({encode, "the host runs its encoder", false}, node.inputs, {results});
    first.attributes = node.attributes;
    first.subgraphs = {{"body", encoder}};
    node.inputs.push_back(results);
  }
  node.subgraphs = {{"body", std::move(decoder)}};
  setup.set_kernel({[encoded, wants_scores = has_output(2)](HostNode& call) {
                      generate(call, encoded, wants_scores);
                    },
                    "the host runs its decoder for each token, and chooses the next"});
}

constexpr SetupOperator kOperators[] = {
    {onnx::kMicrosoftDomain, "BeamSearch", set_up, false},
    {onnx::kMicrosoftDomain, "GreedySearch", set_up, false},
    {onnx::kMicrosoftDomain, "WhisperBeamSearch", set_up, false},
};

}  // namespace

std::span<const SetupOperator> generation_operators() { return kOperators; }

}  // namespace subito::engine
