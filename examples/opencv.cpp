// Detect with OpenCV 4, on a `mobile` model's default export. It prints a line for each object.
//   c++ -std=c++17 opencv.cpp -o detect $(pkg-config --cflags --libs opencv4)
//   ./detect model.onnx WIDTH HEIGHT THRESHOLD PICTURE...
#include <cstdio>
#include <opencv2/dnn.hpp>
#include <opencv2/imgcodecs.hpp>
#include <opencv2/imgproc.hpp>

constexpr double kMaxStretch = 1.35, kNmsIou = 0.6;
const cv::Scalar kPaddingBgr(104, 116, 124);

int main(int argc, char** argv) {
  if (argc < 6) return std::puts("Usage: detect model.onnx WIDTH HEIGHT THRESHOLD PICTURE..."), 2;
  cv::dnn::Net network = cv::dnn::readNetFromONNX(argv[1]);
  const int width = std::stoi(argv[2]), height = std::stoi(argv[3]);
  const float threshold = std::stof(argv[4]);

  for (int number = 5; number < argc; ++number) {
    const cv::Mat picture = cv::imread(argv[number]);
    if (picture.empty()) return std::fprintf(stderr, "%s cannot be read.\n", argv[number]), 1;
    const double aspect = picture.size().aspectRatio();
    const int w = std::min(width, cvCeil(height * aspect * kMaxStretch));
    const int h = std::min(height, cvCeil(width / aspect * kMaxStretch));
    const cv::Rect place((width - w) / 2, (height - h) / 2, w, h);
    cv::Mat input(height, width, CV_8UC3, kPaddingBgr);
    cv::resize(picture, input(place), place.size());

    std::vector<cv::Mat> outputs;
    network.setInput(cv::dnn::blobFromImage(input, 1, {}, {}, /*swapRB=*/true));
    network.forward(outputs, std::vector<std::string>{"boxes", "scores"});
    const int count = outputs[0].total() / 4;
    const cv::Mat corners = outputs[0].reshape(1, count), scores = outputs[1].reshape(1, count);

    const double x = double(picture.cols) / w, y = double(picture.rows) / h;
    std::vector<cv::Rect2d> boxes;
    for (int row = 0; row < count; ++row) {
      const float* c = corners.ptr<float>(row);
      const cv::Rect2d box((c[0] - place.x) * x, (c[1] - place.y) * y, (c[2] - c[0]) * x, (c[3] - c[1]) * y);
      boxes.push_back(box & cv::Rect2d(0, 0, picture.cols, picture.rows));
    }
    for (int label = 0; label < scores.cols; ++label) {
      const std::vector<float> column = scores.col(label).clone();
      std::vector<int> kept;
      cv::dnn::NMSBoxes(boxes, column, threshold, kNmsIou, kept);
      for (int row : kept) {
        const cv::Point2d low = boxes[row].tl(), high = boxes[row].br();
        std::printf("%d %.5f %.2f %.2f %.2f %.2f %s\n", label, column[row], low.x, low.y, high.x, high.y, argv[number]);
      }
    }
  }
}
