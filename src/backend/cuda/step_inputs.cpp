#include "backend/cuda/step_inputs.h"

#include <algorithm>

namespace quire::cuda {

StepInputs::StepInputs(std::span<const op::Attention> layers, const BackendOptions& options, Range own_tokens,
                       const AttentionResources& resources, Extras extras, int adapter_slots)
    : resources_(resources),
      own_tokens_(own_tokens),
      extras_(extras),
      kinds_(kinds_of(layers, options.max_step_rows, resources)),
      lora_(adapter_slots, options.max_step_rows),
      packet_(capacity_bytes(options), "a step's inputs") {}

std::vector<StepInputs::LayerKind> StepInputs::kinds_of(std::span<const op::Attention> layers, int max_rows,
                                                        const AttentionResources& resources) {
  std::vector<LayerKind> kinds;
  for (const op::Attention& layer : layers) {
    if (std::ranges::any_of(kinds, [&](const LayerKind& kind) { return kind.has(layer); })) continue;
    kinds.push_back(
        {layer.shape, layer.window, layer.cache_group, reserve_plan(layer.shape, resources, max_rows)});
  }
  return kinds;
}

std::size_t StepInputs::capacity_bytes(const BackendOptions& options) const {
  constexpr std::size_t kPaddingOfFourArrays = 4 * Packet::kAlignment;
  const std::size_t rows = options.max_step_rows;
  std::size_t bytes = rows * (2 * sizeof(std::int32_t) + sizeof(TokenFeed)) + kPaddingOfFourArrays;
  // A padded step has a slice for each row, and the largest is recorded that way at the start.
  if (extras_ == Extras::kStates) {
    bytes += rows * (sizeof(std::int32_t) + sizeof(DeltaSlice)) + 2 * Packet::kAlignment;
  }
  if (extras_ == Extras::kEncoder) {
    bytes +=
        rows * (2 * sizeof(std::int32_t) + sizeof(SequenceSlice) + sizeof(QueryTile)) + kPaddingOfFourArrays;
  }
  for (const LayerKind& kind : kinds_) {
    const std::size_t table_bytes =
        ceil_div(options.max_context, kind.shape.page_tokens) * sizeof(std::int32_t);
    bytes += rows * (sizeof(RowPlace) + sizeof(AttentionMerge)) + options.max_step_slices * table_bytes +
             max_attention_items(kind.shape, resources_, options.max_step_rows) * sizeof(AttentionItem) +
             kPaddingOfFourArrays;
  }
  return bytes + lora_.capacity_bytes();
}

bool StepInputs::can_pad(const Batch& batch) const {
  const auto is_narrow_for = [&](const LayerKind& kind) {
    return std::ranges::all_of(batch.slices,
                               [&](const SequenceSlice& slice) { return is_narrow(kind.shape, slice); });
  };
  return batch.output_rows.size() == batch.tokens.size() && std::ranges::all_of(kinds_, is_narrow_for);
}

void StepInputs::pack(const Batch& batch, int padded_rows, std::span<const std::int32_t> result_entries) {
  packet_.clear();
  const auto tokens = packet_.append<std::int32_t>(batch.tokens, padded_rows);
  for (std::int32_t& token : tokens) token = own_tokens_.contains(token) ? token - own_tokens_.first : -1;
  arrays_.tokens = packet_.on_device(tokens);
  arrays_.output_rows = packet_.on_device(packet_.append<std::int32_t>(batch.output_rows, padded_rows));
  if (extras_ == Extras::kStates) pack_states(batch, padded_rows);
  if (extras_ == Extras::kEncoder) pack_encoder(batch);
  lora_.pack(batch, padded_rows, packet_);
  pack_attention(batch, padded_rows);

  const auto feeds = packet_.append<TokenFeed>({}, batch.feeds.size());
  std::ranges::transform(batch.feeds, feeds.begin(),
                         [&](const Feed& feed) { return TokenFeed{feed.row, result_entries[feed.output]}; });
  arrays_.feeds = packet_.on_device(feeds);
}

void StepInputs::pack_states(const Batch& batch, int padded_rows) {
  const auto padded_size = [&](const auto& array) {
    return std::max<std::size_t>(array.size(), padded_rows);
  };
  const DeltaPlan plan{packet_.append<DeltaSlice>({}, padded_size(batch.slices)),
                       packet_.append<std::int32_t>({}, padded_size(batch.tokens))};
  plan.fill(batch.slices, batch.states);
  arrays_.delta = {packet_.on_device(plan.slices), packet_.on_device(plan.slice_of_row)};
}

void StepInputs::pack_encoder(const Batch& batch) {
  arrays_.positions = packet_.on_device(packet_.append<std::int32_t>(batch.positions));
  arrays_.token_types = packet_.on_device(packet_.append<std::int32_t>(batch.token_types));
  arrays_.slices = packet_.on_device(packet_.append<SequenceSlice>(batch.slices));
  const auto tiles = packet_.append<QueryTile>({}, count_query_tiles(batch.slices));
  plan_query_tiles(batch.slices, tiles);
  arrays_.query_tiles = packet_.on_device(tiles);
}

void StepInputs::pack_attention(const Batch& batch, int padded_rows) {
  const auto page_ids = [&](const LayerKind& kind) {
    return batch.slices.empty() ? std::span<const std::int32_t>() : batch.page_ids[kind.cache_group];
  };
  std::size_t narrow_items = 0;
  for (LayerKind& kind : kinds_) {
    plan_attention(kind.shape, resources_, kind.window, batch.slices, page_ids(kind), kind.plan);
    kind.sent.merges = packet_.on_device(packet_.append<AttentionMerge>(kind.plan.merges, padded_rows));
    kind.sent.places = packet_.on_device(packet_.append<RowPlace>(kind.plan.places, padded_rows));
    arrays_.places = kind.sent.places;
    kind.lanes = padded_rows > 0 || !kind.plan.lanes.empty() ? narrow_lanes(kind.shape, resources_) : 0;
    narrow_items += std::max<std::size_t>(kind.plan.narrow.size(), kind.lanes);
  }
  const auto narrow = packet_.append<AttentionItem>({}, narrow_items);
  for (LayerKind& kind : kinds_) {
    kind.first_page = packet_.index_in_whole(packet_.append(page_ids(kind)));
    const auto wide = packet_.append<AttentionItem>(kind.plan.wide);
    for (AttentionItem& item : wide) item.slice.first_page += kind.first_page;
    kind.sent.wide = packet_.on_device(wide);
    kind.sent.multiprocessors = resources_.multiprocessors;
    kind.sent.page_ids = packet_.whole<std::int32_t>();
  }
  pack_narrow(narrow);
}

// A graph holds the address of each plan's lanes, so the first items of all lanes come before any others.
void StepInputs::pack_narrow(std::span<AttentionItem> packed) {
  AttentionItem* firsts = packed.data();
  AttentionItem* others = firsts;
  for (const LayerKind& kind : kinds_) others += kind.lanes;
  for (LayerKind& kind : kinds_) {
    const int gap = static_cast<int>(others - firsts) - kind.lanes;
    for (int index = 0; index < std::ssize(kind.plan.narrow); ++index) {
      AttentionItem& item = index < kind.lanes ? firsts[index] : *others++;
      item = kind.plan.narrow[index];
      item.slice.first_page += kind.first_page;
      if (item.next != 0) item.next += gap;
    }
    kind.sent.narrow = packet_.on_device(std::span(firsts, kind.lanes));
    firsts += kind.lanes;
  }
}

const DeviceAttentionPlan& StepInputs::attention(const op::Attention& layer) const {
  return std::ranges::find_if(kinds_, [&](const LayerKind& kind) { return kind.has(layer); })->sent;
}

}  // namespace quire::cuda
