// The arithmetic of one recurrent unit, defined once for the host compiler and for NVRTC.
#pragma once

#include "ir/scalar.h"

namespace subito::ir {

struct Activation {
  enum Kind {
    Relu,
    Tanh,
    Sigmoid,
    Affine,
    LeakyRelu,
    ThresholdedRelu,
    ScaledTanh,
    HardSigmoid,
    Elu,
    Softsign,
    Softplus,
  };
  Kind kind = Tanh;
  float alpha = 0;
  float beta = 0;
  bool operator==(const Activation&) const = default;

  template <class T>
  T operator()(T x) const {
    switch (kind) {
      case Relu: return apply<Fn::Max>(x, T(0));
      case Tanh: return ::tanh(x);
      case Sigmoid: return apply<Fn::Sigmoid>(x);
      case Affine: return alpha * x + beta;
      case LeakyRelu: return x >= 0 ? x : alpha * x;
      case ThresholdedRelu: return x >= alpha ? x : 0;
      case ScaledTanh: return alpha * ::tanh(beta * x);
      case HardSigmoid: return apply<Fn::Min>(apply<Fn::Max>(alpha * x + beta, T(0)), T(1));
      case Elu: return x >= 0 ? x : alpha * ::expm1(x);
      case Softsign: return x / (1 + ::fabs(x));
      case Softplus: return apply<Fn::Max>(x, T(0)) + ::log1p(::exp(-::fabs(x)));
    }
    return x;
  }
};

/// One direction of a `Recurrent`. A gate's value below is its input projection plus its row of
/// the weights times the hidden state.
struct Cell {
  enum Kind {
    Rnn,            ///< hidden = squash(f, gate)
    Gru,            ///< The candidate's row of the weights multiplies `reset * hidden`.
    GruResetAfter,  ///< ONNX's linear_before_reset: the reset multiplies that row's product + Rbh.
    Lstm,
  };
  Kind kind = Rnn;
  bool reverse = false;
  bool couple_input_and_forget = false;
  float clip = 0;  ///< Bounds what goes into a gate's activation. 0 is no bound.
  Activation f;
  Activation g;
  Activation h;
  bool operator==(const Cell&) const = default;

  constexpr int gates() const {
    if (kind == Rnn) return 1;
    return kind == Lstm ? 4 : 3;
  }

  template <class T>
  T squash(const Activation& activation, T x) const {
    return activation(clip > 0 ? apply<Fn::Min>(apply<Fn::Max>(x, T(-clip)), T(clip)) : x);
  }

  /// The next hidden state. The reset, `squash(f, gate 1)`, is already inside `candidate`.
  template <class T>
  T gru(T update, T candidate, T hidden) const {
    const T keep = squash(f, update);
    return (1 - keep) * squash(g, candidate) + keep * hidden;
  }

  /// Updates `state` and returns the next hidden state. Gates and peepholes are in ONNX's order:
  /// input, output, forget, candidate.
  template <class T>
  T lstm(const T (&gate)[4], const T (&peephole)[3], T& state) const {
    const T input = squash(f, gate[0] + peephole[0] * state);
    const T forget = couple_input_and_forget ? 1 - input : squash(f, gate[2] + peephole[2] * state);
    state = forget * state + input * squash(g, gate[3]);
    return squash(f, gate[1] + peephole[1] * state) * h(state);
  }
};

}  // namespace subito::ir
