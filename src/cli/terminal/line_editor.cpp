#include "cli/terminal/line_editor.h"

#include <termios.h>
#include <unistd.h>

#include <algorithm>
#include <clocale>
#include <csignal>
#include <cstdlib>
#include <tuple>

#include "base/environment.h"
#include "base/error.h"
#include "cli/terminal/answer.h"
#include "text/utf8.h"

namespace quire::cli {
namespace {

constexpr int kHistoryEntries = 1000;
constexpr std::size_t kMostInlineCharacters = 800;
constexpr int kMostInlineLines = 10;

// How the terminal is to be left. A signal's handler reads it.
struct TerminalState {
  termios modes{};
  int screen = -1;  // If it can mark pastes.
};
TerminalState original;

void restore_terminal() {
  constexpr std::string_view kUnmarkPastes = "\033[?2004l";
  if (original.screen >= 0) std::ignore = write(original.screen, kUnmarkPastes.data(), kUnmarkPastes.size());
  tcsetattr(STDIN_FILENO, TCSANOW, &original.modes);
}

// Else the shell would be left without echo. libedit hands these signals on, and an ignored one stays so.
void restore_terminal_at(int number) {
  const auto end = [](int caught) {
    restore_terminal();
    std::signal(caught, SIG_DFL);
    std::raise(caught);
  };
  if (std::signal(number, end) == SIG_IGN) std::signal(number, SIG_IGN);
}

// A terminal sends a line break as CR, LF or both, and libedit's mode swaps the two.
std::wstring with_line_feeds(std::wstring_view pasted) {
  const auto is_break = [](wchar_t c) { return c == L'\r' || c == L'\n'; };
  std::wstring text;
  for (std::size_t i = 0; i < pasted.size(); ++i) {
    const wchar_t c = pasted[i];
    if (c != L'\0') text += is_break(c) ? L'\n' : c;
    if (is_break(c) && i + 1 < pasted.size() && is_break(pasted[i + 1]) && pasted[i + 1] != c) ++i;
  }
  return text;
}

}  // namespace

bool LineEditor::has_terminal() {
  return isatty(STDIN_FILENO) && (isatty(STDERR_FILENO) || isatty(STDOUT_FILENO));
}

LineEditor::LineEditor() : screen_(isatty(STDERR_FILENO) ? stderr : stdout) {
  // In the locale C, which containers have, libedit would drop all but ASCII.
  if (!std::setlocale(LC_CTYPE, "C.UTF-8")) std::setlocale(LC_CTYPE, "");
  // The folder that is built into ncurses is wrong once the library has been moved.
  setenv("TERMINFO_DIRS", "/etc/terminfo:/lib/terminfo:/usr/share/terminfo", /*replace=*/0);
  tcgetattr(STDIN_FILENO, &original.modes);
  if (environment("TERM", "dumb") != "dumb") original.screen = fileno(screen_);
  for (const int number : {SIGINT, SIGQUIT, SIGTERM}) restore_terminal_at(number);
  editor_.reset(el_init("quire", stdin, screen_, screen_));
  if (!editor_ || !history_) fail("the line editor could not start");

  HistEventW event{};
  history_w(history_.get(), &event, H_SETSIZE, kHistoryEntries);
  history_w(history_.get(), &event, H_SETUNIQUE, 1);
  EditLine* editor = editor_.get();
  el_wset(editor, EL_CLIENTDATA, this);
  el_wset(editor, EL_HIST, history_w, history_.get());
  el_wset(editor, EL_EDITOR, L"emacs");
  el_wset(editor, EL_SIGNAL, 1);
  el_wset(editor, EL_PROMPT, +[](EditLine* own) { return owner_of(own).prompt(); });
  // While a line is edited, Ctrl-C is a key. The second word keeps it so when libedit reads the settings
  // anew.
  el_wset(editor, EL_SETTY, L"-d", L"intr=", L"-intr", nullptr);

  add_action<&LineEditor::clear_line>(L"clear-line");
  add_action<&LineEditor::break_line>(L"break-line");
  add_action<&LineEditor::paste>(L"paste");
  bind(L"^C", L"clear-line");
  bind(L"\033\r", L"break-line");
  bind(L"\033\n", L"break-line");
  bind(L"\033[200~", L"paste");
  bind(L"^R", L"em-inc-search-prev");
  bind(L"^W", L"ed-delete-prev-word");
  bind(L"\033[1~", L"ed-move-to-beg");
  bind(L"\033[3~", L"ed-delete-next-char");
  bind(L"\033[4~", L"ed-move-to-end");
  bind(L"\033[1;5C", L"em-next-word");
  bind(L"\033[1;5D", L"ed-prev-word");
}

LineEditor::~LineEditor() { restore_terminal(); }

std::optional<std::string> LineEditor::read() {
  std::fputc('\n', screen_);
  el_wset(editor_.get(), EL_PREP_TERM, 1);  // Before the prompt invites a key.
  int length = 0;
  const wchar_t* typed = el_wgets(editor_.get(), &length);
  if (!typed) {
    std::fputc('\n', screen_);
    std::fflush(screen_);
    return std::nullopt;
  }
  termios quiet = original.modes;
  quiet.c_lflag &= ~(ECHO | ICANON);
  quiet.c_iflag &= ~ICRNL;
  tcsetattr(STDIN_FILENO, TCSANOW, &quiet);

  std::wstring line(typed, length);
  if (line.ends_with(L'\n')) line.pop_back();
  HistEventW event{};
  if (!line.empty()) history_w(history_.get(), &event, H_ENTER, line.c_str());
  std::string message;
  for (const wchar_t code : with_pastes(line)) append_utf8(message, code > 0x10FFFF ? U'\uFFFD' : code);
  return message;
}

void LineEditor::show(std::string_view note) const {
  std::fputs((faint(note, fileno(screen_)) + '\n').c_str(), screen_);
  std::fflush(screen_);
}

LineEditor& LineEditor::owner_of(EditLine* editor) {
  void* owner = nullptr;
  el_wget(editor, EL_CLIENTDATA, &owner);
  return *static_cast<LineEditor*>(owner);
}

template <LineEditor::Action kAction>
void LineEditor::add_action(const wchar_t* name) {
  el_wset(
      editor_.get(), EL_ADDFN, name, name, +[](EditLine* own, wint_t) { return (owner_of(own).*kAction)(); });
}

void LineEditor::bind(const wchar_t* key, const wchar_t* action) {
  el_wset(editor_.get(), EL_BIND, key, action, nullptr);
}

// It asks the terminal to bracket what is pasted, so that its line breaks differ from Enter. That is done
// with each redraw, as a shell turns it off while the chat is suspended.
wchar_t* LineEditor::prompt() {
  if (original.screen >= 0) std::fputs("\033[?2004h", screen_);
  std::fflush(screen_);
  return prompt_.data();
}

unsigned char LineEditor::clear_line() {
  const LineInfoW* line = el_wline(editor_.get());
  const int length = static_cast<int>(line->lastchar - line->buffer);
  if (length == 0) {
    show("\nCtrl-D or /bye quits.");
    el_wset(editor_.get(), EL_REFRESH);
    return CC_NORM;
  }
  el_cursor(editor_.get(), length);
  el_deletestr(editor_.get(), length);
  return CC_REFRESH;
}

unsigned char LineEditor::break_line() {
  el_winsertstr(editor_.get(), L"\n");
  return CC_REFRESH;
}

unsigned char LineEditor::paste() {
  constexpr std::wstring_view kEnd = L"\033[201~";
  std::wstring pasted;
  for (wchar_t c = 0; !pasted.ends_with(kEnd); pasted += c) {
    if (el_wgetc(editor_.get(), &c) != 1) return CC_EOF;
  }
  std::wstring text = with_line_feeds(std::wstring_view(pasted).substr(0, pasted.size() - kEnd.size()));
  const auto lines = std::ranges::count(text, L'\n') + !text.ends_with(L'\n');
  if (text.size() > kMostInlineCharacters || lines > kMostInlineLines) {
    const std::string label =
        fmt::format("[paste {}: {} {}]", pastes_.size() + 1, lines > 1 ? lines : std::ssize(text),
                    lines > 1 ? "lines" : "characters");
    pastes_.emplace_back(std::wstring(label.begin(), label.end()), std::move(text));
    text = pastes_.back().first;
  }
  el_winsertstr(editor_.get(), text.c_str());
  return CC_REFRESH;
}

std::wstring LineEditor::with_pastes(std::wstring_view line) const {
  std::wstring text;
  while (!line.empty()) {
    const auto block =
        std::ranges::find_if(pastes_, [&](const auto& pasted) { return line.starts_with(pasted.first); });
    const bool is_label = block != pastes_.end();
    text += is_label ? std::wstring_view(block->second) : line.substr(0, 1);
    line.remove_prefix(is_label ? block->first.size() : 1);
  }
  return text;
}

}  // namespace quire::cli
