#include <nlohmann/json.hpp>
#include <ostream>
#include <set>

#include "runtime/trace.h"

namespace kiln::runtime {
namespace {

using nlohmann::json;

std::string dump_json(const json& value) { return value.dump(-1, ' ', false, json::error_handler_t::replace); }

std::string escape_xml(const std::string& text) {
  std::string out;
  // The round trip through JSON replaces invalid UTF-8.
  for (const char character : json::parse(dump_json(text)).get<std::string>())
    out += character == '&'   ? "&amp;"
           : character == '<' ? "&lt;"
           : character == '>' ? "&gt;"
                              : std::string(1, character >= 0 && character < ' ' ? ' ' : character);
  return out;
}

Remark locate_site(const std::pair<std::string, SourceLoc>& site) {
  Remark location = make_remark(site.second, site.first);
  location.excerpt.erase(0, location.excerpt.find_first_not_of(" \t"));
  return location;
}

}  // namespace

void write_trace_json(const std::deque<Trace::Launch>& launches, std::ostream& out) {
  out << R"({"displayTimeUnit": "ns", "traceEvents": [)";
  const char* separator = "\n";
  const auto write_event = [&](const std::string& event) { out << std::exchange(separator, ",\n") << event; };
  std::set<std::pair<int, int>> named_tracks;
  double offset = 0;
  for (const Trace::Launch& launch : launches) {
    std::vector<std::string> sites;
    for (const auto& site : launch.sites) {
      const Remark location = locate_site(site);
      const json source{{"file", location.file}, {"line", location.line}, {"source", location.excerpt}};
      sites.push_back(fmt::format(R"("name": {}, "args": {})", dump_json(site.first),
                                  dump_json(location.line != 0 ? source : json::object())));
    }
    for (const Trace::Event& event : launch.events) {
      // Viewers treat process 0 specially, and expect thread IDs to be unique across processes.
      const int process = event.core + 1;
      const int thread = (10 * process) + event.pipe;
      const auto write_track_name = [&](const char* kind, const std::string& text) {
        write_event(
            dump_json({{"ph", "M"}, {"name", kind}, {"pid", process}, {"tid", thread}, {"args", {{"name", text}}}}));
      };
      if (named_tracks.emplace(process, 0).second) write_track_name("process_name", fmt::format("core {}", event.core));
      if (named_tracks.emplace(process, thread).second) write_track_name("thread_name", launch.pipes[event.pipe]);
      // One cycle is displayed as one nanosecond.
      const double start = std::round(offset + event.start);
      write_event(fmt::format(R"({{"ph": "X", "pid": {}, "tid": {}, "cat": "{}", "ts": {:.3f}, "dur": {:.3f}, {}}})",
                              process, thread, launch.pipes[event.pipe], start / 1e3,
                              (std::round(offset + event.end) - start) / 1e3, sites[event.site]));
    }
    offset += launch.cycles;
  }
  out << "\n]}\n";
}

void write_trace_svg(const std::deque<Trace::Launch>& launches, std::ostream& out) {
  constexpr int max_shown_cores = 2;
  constexpr std::size_t max_bars = 20000;
  constexpr int left_margin = 130, width = 860, row_height = 22;
  constexpr std::array colours{"#8c8c8c", "#3b7dd8", "#e08a1e", "#3aa657", "#a259c4"};
  std::map<std::pair<int, int>, std::pair<int, std::string>> rows;
  double cycles = 0;
  for (const Trace::Launch& launch : launches) {
    cycles += launch.cycles;
    // The store pipe is sorted last, to match the direction of data flow.
    for (const Trace::Event& event : launch.events) {
      if (event.core < max_shown_cores)
        rows[{event.core, event.pipe == 2 ? INT8_MAX : event.pipe}].second = launch.pipes[event.pipe];
    }
  }
  const auto bottom = (std::ssize(rows) * row_height) + 10;
  out << fmt::format(
      R"(<svg xmlns="http://www.w3.org/2000/svg" width="{}" height="{}" font-family="sans-serif" font-size="12">)"
      "\n"
      R"(<rect width="100%" height="100%" fill="white"/>)"
      "\n",
      left_margin + width + 10, bottom + 24);
  for (int top = 10; auto& [key, row] : rows) {
    row.first = std::exchange(top, top + row_height);
    out << fmt::format(R"(<text x="10" y="{}">core {} {}</text>)"
                       "\n",
                       row.first + 13, key.first, row.second);
  }
  out << fmt::format(R"(<text x="{0}" y="{1}">0</text><text x="{2}" y="{1}" text-anchor="end">{3:.0f} cycles</text>)"
                     "\n",
                     left_margin, bottom + 14, left_margin + width, cycles);
  double offset = 0;
  std::size_t bar_count = 0;
  for (const Trace::Launch& launch : launches) {
    std::vector<std::string> titles;
    for (const auto& site : launch.sites) {
      const Remark location = locate_site(site);
      titles.push_back(escape_xml(location.line != 0
                                      ? fmt::format("{}, line {}: {}", site.first, location.line, location.excerpt)
                                      : site.first));
    }
    for (const Trace::Event& event : launch.events) {
      if (event.core >= max_shown_cores || ++bar_count > max_bars) continue;
      const double bar_width = (event.end - event.start) * width / cycles;
      out << fmt::format(R"(<rect x="{:.2f}" y="{}" width="{:.2f}" height="18" fill="{}"><title>{}</title></rect>)"
                         "\n",
                         left_margin + ((offset + event.start) * width / cycles),
                         rows.at({event.core, event.pipe == 2 ? INT8_MAX : event.pipe}).first,
                         std::max(bar_width - 0.6, bar_width * 0.7), colours.at(event.pipe), titles[event.site]);
    }
    offset += launch.cycles;
  }
  out << "</svg>\n";
}

}  // namespace kiln::runtime
