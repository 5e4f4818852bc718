from subito import InferenceSession, IOBinding, OrtValue

Session = InferenceSession
