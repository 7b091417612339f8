// What the formats' streaming parsers have in common.
#pragma once

#include <memory>
#include <string>

#include "chat/parsers/transcript.h"

namespace quire::chat {

// Makes JSON of one call's arguments as they come. It writes nothing until it is sure that they are that.
class ArgumentReader {
 public:
  virtual ~ArgumentReader() = default;

  // Returns false if the piece cannot go on with them.
  virtual bool take(Piece piece, std::string& json) = 0;
  virtual bool is_complete() const = 0;

  // They break off here, after it has written some: adds what it has held back.
  virtual void finish(std::string& /*json*/) {}
};

// Finds the end of a JSON string or object, which it leaves as the model wrote it.
class JsonArguments final : public ArgumentReader {
 public:
  // Refuses a marker outside a string: the model has left the value unfinished.
  bool take(Piece piece, std::string& json) override;
  bool is_complete() const override { return depth_ == 0 && !in_string_; }

 private:
  int depth_ = 0;
  bool in_string_ = false;
  bool escaped_ = false;
};

// Reads the calls that follow one opener. A call is announced once its tool is known and its arguments have
// begun. Until then its pieces are held.
class CallReader {
 public:
  // Both outlive it.
  CallReader(const OutputSyntax& syntax, Transcript& out) : syntax_(syntax), out_(out) {}
  virtual ~CallReader() = default;

  // Returns false if the piece cannot go on with the calls. It is then for someone else, after finish().
  bool take(Piece piece) { return arguments_ ? take_argument(piece) : take_syntax(piece); }

  // Gives out what was held back.
  virtual void finish();

  // Whether it is amid syntax that a stop string must not cut.
  virtual bool is_unbreakable() const { return out_.in_arguments(); }

 protected:
  bool hold(Piece piece);
  bool take_name(Piece piece);  // If it is a byte of one.
  bool names_tool() const { return syntax_.tools.contains(name_); }

  // The next pieces go to `arguments`. Returns false unless the name is a tool's.
  bool expect_arguments(std::unique_ptr<ArgumentReader> arguments);

  // Takes a marker that comes after a call. What else was held is text.
  bool take_closer();

  const OutputSyntax& syntax_;
  Transcript& out_;
  std::string name_;

 private:
  // For the pieces around the arguments.
  virtual bool take_syntax(Piece piece) = 0;

  // For a piece that cannot go on with them. They have been ended.
  virtual bool take_after_broken_arguments(Piece /*piece*/) { return false; }

  bool take_argument(Piece piece);
  void end_arguments();

  std::unique_ptr<ArgumentReader> arguments_;
};

}  // namespace quire::chat
