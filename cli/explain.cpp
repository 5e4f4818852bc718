#include <algorithm>
#include <array>
#include <map>

#include "commands.h"
#include "inputs.h"
#include "report.h"
#include "report/json.h"
#include "report/names.h"
#include "table.h"

namespace subito::cli {
namespace {

using Node = Explanation::Node;
using Role = Node::Role;
using std::to_string;

constexpr size_t kRowsAtAGlance = 12;
constexpr std::array kRoles{"in kernels",  "host steps", "folded at load", "size arithmetic",
                            "only a view", "not needed", "not reached"};

std::string size_text(int64_t bytes) {
  if (bytes < 1024) return fmt::format("{} B", bytes);
  const auto kib = static_cast<double>(bytes) / 1024;
  return kib < 1024 ? fmt::format("{:.1f} KiB", kib) : fmt::format("{:.1f} MiB", kib / 1024);
}

std::string type_of(const Explanation::Port& port) {
  const std::string dtype(to_string(port.dtype));
  return port.shape ? fmt::format("{}[{}]", dtype, joined(*port.shape, ", ")) : dtype;
}

std::string label_of(const Node& node) {
  const std::string label = node.name.empty() ? "-> " + node.output : node.name;
  return node.graph.empty() ? label : fmt::format("{} (in {})", label, node.graph);
}

std::string numbers_text(const std::vector<size_t>& numbers) {
  std::vector<std::string> texts;
  for (const size_t number : numbers) texts.push_back(to_string(number));
  return joined(texts, ", ");
}

/// The keys and how often each came, the most frequent first.
template <class Key>
std::vector<std::pair<Key, size_t>> by_frequency(const std::map<Key, size_t>& counts) {
  std::vector<std::pair<Key, size_t>> sorted(counts.begin(), counts.end());
  std::ranges::stable_sort(sorted, std::greater(), &std::pair<Key, size_t>::second);
  return sorted;
}

/// Such as "Conv, 2 Add, Relu".
std::string list_operators(const std::vector<std::pair<std::string, size_t>>& counts) {
  constexpr size_t kMost = 7;
  std::vector<std::string> texts;
  for (const auto& [op_type, count] : counts) {
    texts.push_back(count == 1 ? op_type : fmt::format("{} {}", count, op_type));
  }
  if (texts.size() > kMost) {
    texts.resize(kMost);
    texts.back() = "...";
  }
  return joined(texts, ", ");
}

class Printer {
 public:
  Printer(const Explanation& explanation, bool all)
      : it_(explanation), all_(all), most_rows_(all ? SIZE_MAX : kRowsAtAGlance) {}

  void print() const {
    summary();
    ports();
    roles();
    host_steps();
    quantized_nodes();
    transfers();
    all_ ? every_kernel() : kinds_of_kernel();
    memory();
    if (all_) return every_node();
    say("");
    say("--all lists every node, kernel and temporary.");
  }

 private:
  static void heading(std::string_view text) { fmt::print("\n{}\n", text); }

  void summary() const {
    const auto elsewhere = std::ranges::count_if(
        it_.nodes, [&](const Node& node) { return node.device != it_.device; });
    say("{} in {} on {}{}", counted(it_.nodes.size(), "node"),
        counted(it_.kernels.size(), "kernel"), report::provider_of(it_.device),
        elsewhere == 0 ? "" : fmt::format(", except for {} on the CPU", elsewhere));
  }

  void ports() const {
    std::string types;
    for (const auto* ports : {&it_.inputs, &it_.outputs}) {
      heading(ports == &it_.inputs ? "Inputs" : "Outputs");
      Table table("<<");
      for (const Explanation::Port& port : *ports) {
        table.add({port.name, type_of(port)});
        types += type_of(port);
      }
      table.print(most_rows_);
    }
    std::vector<std::string> sizes;
    for (const auto& [name, value] : it_.sizes) {
      if (all_ || types.find(name) != std::string::npos)
        sizes.push_back(fmt::format("{} = {}", name, value));
    }
    if (sizes.size() > most_rows_) {
      sizes.resize(most_rows_);
      sizes.back() = "...";
    }
    if (!sizes.empty()) say("  here with {}", joined(sizes, ", "));
  }

  void roles() const {
    std::map<Role, std::map<std::string, size_t>> counts;
    for (const Node& node : it_.nodes) ++counts[node.role][node.op_type];
    heading("Nodes");
    Table table("><<");
    for (const auto& [role, operators] : counts) {
      table.add({to_string(std::ranges::count(it_.nodes, role, &Node::role)),
                 kRoles.at(static_cast<size_t>(role)), list_operators(by_frequency(operators))});
    }
    table.print();
  }

  void host_steps() const {
    if (std::ranges::count(it_.nodes, Role::Host, &Node::role) == 0) return;
    heading("Host steps");
    Table table("<<<");
    for (const Node& node : it_.nodes) {
      if (node.role == Role::Host) table.add({node.op_type, label_of(node), node.reason});
    }
    table.print(most_rows_);
  }

  /// Those that are not in 8 bits come first, since a long table is cut.
  void quantized_nodes() const {
    std::map<std::string, std::vector<const Node*>, std::greater<>> by_reason;
    for (const Node& node : it_.nodes) {
      if (node.role == Role::Kernel && !node.reason.empty())
        by_reason[node.reason].push_back(&node);
    }
    if (by_reason.empty()) return;
    heading("Quantised products");
    Table table("<<<");
    for (const auto& [reason, nodes] : by_reason) {
      for (const Node* node : nodes) table.add({node->op_type, label_of(*node), reason});
    }
    table.print(most_rows_);
  }

  void transfers() const {
    if (it_.transfers.empty()) return;
    heading("Copies and waits");
    Table table("><><");
    for (const auto& [kind, cause, count, bytes] : it_.transfers) {
      table.add(
          {to_string(count), report::name_of(kind), bytes == 0 ? "" : size_text(bytes), cause});
    }
    table.print(most_rows_);
  }

  /// In the order in which each first comes.
  std::string operators_in(const Explanation::Kernel& kernel) const {
    std::vector<std::pair<std::string, size_t>> counts;
    for (const size_t index : kernel.nodes) {
      const std::string& op_type = it_.nodes[index].op_type;
      auto found = std::ranges::find(counts, op_type, &std::pair<std::string, size_t>::first);
      if (found == counts.end()) found = counts.emplace(found, op_type, 0);
      ++found->second;
    }
    return list_operators(counts);
  }

  void kinds_of_kernel() const {
    std::map<std::pair<std::string, std::string>, size_t> counts;
    for (const auto& kernel : it_.kernels) ++counts[{kernel.kind, operators_in(kernel)}];
    if (counts.empty()) return;
    heading("Kernels, and the nodes fused into each");
    Table table("><<");
    for (const auto& [key, count] : by_frequency(counts)) {
      table.add({to_string(count), key.first, key.second});
    }
    table.print(most_rows_);
  }

  void every_kernel() const {
    heading("Kernels");
    Table table("><<<<");
    for (size_t index = 0; index < it_.kernels.size(); ++index) {
      const Explanation::Kernel& kernel = it_.kernels[index];
      table.add({to_string(index), kernel.name, kernel.kind, kernel.method, operators_in(kernel)});
    }
    table.print();
  }

  void memory() const {
    if (it_.segments.empty()) return;
    std::vector<size_t> kernels(it_.segments.size());
    for (const Explanation::Kernel& kernel : it_.kernels) ++kernels[kernel.segment];
    heading("Memory, by segment");
    Table table(">>>>>>><");
    table.add(
        {"segment", "runs", "kernels", "weights", "arena", "temporaries", "unshared", "until"});
    for (size_t index = 0; index < it_.segments.size(); ++index) {
      const Explanation::Segment& segment = it_.segments[index];
      int64_t unshared = 0;
      for (const Explanation::Temporary& it : segment.temporaries) unshared += it.bytes;
      table.add({to_string(index), to_string(segment.runs), to_string(kernels[index]),
                 size_text(segment.weight_bytes), size_text(segment.arena_bytes),
                 to_string(segment.temporaries.size()), size_text(unshared), segment.end});
    }
    table.print(most_rows_);
    for (size_t index = 0; all_ && index < it_.segments.size(); ++index) temporaries(index);
  }

  void temporaries(size_t segment) const {
    if (it_.segments[segment].temporaries.empty()) return;
    heading(fmt::format("Temporaries of segment {}", segment));
    Table table(">>><");
    table.add({"kernels", "offset", "bytes", "formula"});
    for (const Explanation::Temporary& it : it_.segments[segment].temporaries) {
      table.add({fmt::format("{}-{}", it.first_kernel, it.last_kernel), to_string(it.offset),
                 to_string(it.bytes), it.formula});
    }
    table.print();
  }

  void every_node() const {
    heading("Every node");
    Table table("<<<<");
    for (const Node& node : it_.nodes) {
      const char* role = kRoles.at(static_cast<size_t>(node.role));
      table.add({node.op_type, label_of(node), to_string(node.device),
                 node.role == Role::Kernel ? "kernel " + numbers_text(node.kernels)
                                           : fmt::format("{}: {}", role, node.reason)});
    }
    table.print();
  }

  const Explanation& it_;
  bool all_;
  size_t most_rows_;
};

Explanation explain_request(const Session& session, const ModelArguments& arguments) {
  try {
    return session.explain(only_request(session, arguments).inputs);
  } catch (const Error& error) {
    const bool is_made_up = arguments.inputs.empty() && arguments.shapes.empty();
    if (!is_made_up || error.code() != ErrorCode::InvalidArgument) throw;
    fmt::print(stderr,
               "subito: made-up inputs do not suit the model: {}\n"
               "subito: this is what is known before a request; --shape or --input tells more\n",
               printable(error.what()));
    return session.explain();
  }
}

}  // namespace

int explain(const std::filesystem::path& model, const ModelArguments& arguments, bool all,
            bool json) {
  const Session session(model, arguments.options);
  const Explanation explanation = explain_request(session, arguments);
  if (json) {
    fmt::print("{}\n", report::to_json(explanation));
  } else {
    say_device(arguments.options);
    Printer(explanation, all).print();
  }
  return 0;
}

}  // namespace subito::cli
