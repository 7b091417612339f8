// Reads messages from a terminal with libedit, and adds what a chat needs: pasted blocks, several lines, and
// a Ctrl-C that clears the line.
#pragma once

#include <histedit.h>

#include <cstdio>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace quire::cli {

// It sets the locale, a variable of the environment and signals' handlers, so make only one, before any
// thread. Its history stays in memory, as messages may be private.
class LineEditor {
 public:
  static bool has_terminal();

  LineEditor();
  LineEditor(const LineEditor&) = delete;
  LineEditor& operator=(const LineEditor&) = delete;
  ~LineEditor();

  // Valid UTF-8, or nothing at Ctrl-D. What is typed between two calls is not echoed, and waits for the next.
  std::optional<std::string> read();

  // A line from the program, set apart from the conversation.
  void show(std::string_view note) const;

 private:
  using Action = unsigned char (LineEditor::*)();

  static LineEditor& owner_of(EditLine* editor);
  template <Action kAction>
  void add_action(const wchar_t* name);
  void bind(const wchar_t* key, const wchar_t* action);

  wchar_t* prompt();
  unsigned char clear_line();
  unsigned char break_line();
  unsigned char paste();

  std::wstring with_pastes(std::wstring_view line) const;

  std::FILE* screen_;
  std::unique_ptr<HistoryW, void (*)(HistoryW*)> history_{history_winit(), history_wend};
  std::unique_ptr<EditLine, void (*)(EditLine*)> editor_{nullptr, el_end};
  std::wstring prompt_ = L"> ";
  // A long block stands in the line as a short label, since libedit cannot edit more than a screenful.
  std::vector<std::pair<std::wstring, std::wstring>> pastes_;
};

}  // namespace quire::cli
